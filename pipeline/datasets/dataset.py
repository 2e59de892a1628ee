"""What the reader of a format gives."""

from collections.abc import Iterator
from typing import Protocol

from pipeline.replay.schema import Rows

INFO = "info."
"""Begins the name of an array that came from the steps' `info`."""


class Dataset(Protocol):
    """A file that fits a run's spaces, as far as its headers tell."""

    count: int
    """Its steps, or its finished rows."""
    episodes: int | None
    """About how many episodes it has. None if it does not mark them."""

    def blocks(self) -> Iterator[Rows]:
        """Checked arrays, a few megabytes at a time.

        With `episodes`, a block is the steps of whole episodes, each of which ends in `terminated`
        or `truncated`. Without, it is rows of the replay, perhaps with a `priority`.
        """
