"""What the reader of a format gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from replayflow.pipeline.replay.schema import Rows

INFO = "info"
"""The name of a block's array of objects that holds each step's `info`."""
RESUMED = "resumed"
"""The name of a block's array that marks the steps which follow a gap in their episode."""


class Declared(NamedTuple):
    """What a dataset says about its own observations."""

    observation_space: Any = None
    wrappers: tuple[str, ...] = ()
    """The names of the wrappers that it was recorded under."""
    jpeg_parts: tuple[str, ...] = ()
    """The parts of the observation that it stores as JPEG."""


class Dataset(Protocol):
    """A file that fits a run's spaces, as far as its headers tell."""

    count: int
    """Its steps, or its finished rows."""
    episodes: int | None
    """About how many episodes it has. None if it does not mark them."""
    declared: Declared

    def blocks(self) -> Iterator[Rows]:
        """Checked arrays, a few megabytes at a time.

        With `episodes`, a block is the steps of whole episodes, each of which ends in `terminated`
        or `truncated`. Without, it is rows of the replay, perhaps with a `priority`.
        """
