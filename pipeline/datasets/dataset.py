"""The interface that the reader of each format of recorded data implements."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from replayflow.pipeline.replay.schema import Rows

INFO = "info"
"""The name of a block's array of objects that holds each step's `info`."""
RESUMED = "resumed"
"""The name of a block's array that marks the steps which follow a gap in their episode."""


class Declared(NamedTuple):
    """What a dataset says about itself."""

    observation_space: Any = None
    wrappers: tuple[str, ...] = ()
    """The names of the wrappers that it was recorded under."""
    jpeg_parts: tuple[str, ...] = ()
    """The parts of the observation that it stores as JPEG."""
    reports_gaps: bool = False
    """Whether it tells the user itself where it has cut an episode."""


class Dataset(Protocol):
    """Recorded data whose shapes fit a run's spaces. Its values are checked as they are read."""

    count: int
    """The number of its steps, or without `episodes` of its finished rows."""
    episodes: int | None
    """About how many episodes it has. None if it does not mark them."""
    declared: Declared

    def blocks(self) -> Iterator[Rows]:
        """Reads and checks the data, a few megabytes at a time.

        If it has `episodes`, a block holds the steps of whole episodes, each of which ends in
        `terminated` or `truncated`. Otherwise a block holds finished rows of the replay, perhaps
        with a `priority`.
        """
