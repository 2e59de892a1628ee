"""Gives a simulator a working folder of its own."""

import os
from typing import Self


class WorkingFolder:
    """The process is in `path` for the length of a block, and afterwards where it was before.

    If the code inside changes folder, the next block begins there.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path or os.getcwd()  # noqa: PTH109 (Every step comes here, and Path is slow.)

    def __enter__(self) -> Self:
        self._outer = os.getcwd()  # noqa: PTH109
        if self.path != self._outer:
            os.chdir(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.path = os.getcwd()  # noqa: PTH109
        except FileNotFoundError:  # A simulator may remove its scratch folder.
            self.path = "/"
        if self.path != self._outer:
            os.chdir(self._outer)
