"""Shows the progress of loading rows or of playing episodes, on standard error."""

import sys
from typing import Any, Self


class LoadingBar:
    """A `Meter` that draws a bar on a terminal, and elsewhere prints a line for each quarter.

    It shows nothing until it is first called.
    """

    def __init__(self, unit: str = "rows") -> None:
        self._unit = unit
        self._progress: Any = None
        self._quarter = ("", 0)

    def __call__(self, doing: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            quarter = (doing, 4 * done // max(total, 1))
            if quarter != self._quarter:
                print(f"{doing} {self._unit}: {done:,} of {total:,}", file=sys.stderr)
            self._quarter = quarter
            return
        if self._progress is None:
            from rich.console import Console
            from rich.progress import Progress

            self._progress = Progress(console=Console(stderr=True), transient=True)
            self._task = self._progress.add_task(doing)
            self._progress.start()
        words = f"{doing} {self._unit}"
        self._progress.update(self._task, description=words, completed=done, total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress is not None:
            self._progress.stop()
