"""Gives a simulator a working folder of its own."""

import os
from typing import Self


class WorkingFolder:
    """A context that changes to the folder `path`, and afterwards back to where the process was.

    If the code inside changes folder, the next block begins there. With no `path`, it is the
    current folder.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path or current_folder()

    def __enter__(self) -> Self:
        self._outer = current_folder()
        if self._outer and self.path and self.path != self._outer:
            os.chdir(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        self.path = current_folder()
        if self._outer and self.path != self._outer:
            os.chdir(self._outer)


def current_folder() -> str:
    """The working folder, or empty text if it has been removed, which need not harm a run."""
    try:
        return os.getcwd()  # noqa: PTH109 (Every step comes here, and Path is slow.)
    except FileNotFoundError:
        return ""
