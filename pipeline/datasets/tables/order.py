"""Puts a table's rows in order, and decides which of them lead on to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replayflow.pipeline.datasets.tables.cells import Cells, Flags
from replayflow.pipeline.datasets.tables.numbers import Floats

Indices = NDArray[np.intp]

JITTER = 0.25
"""The time between two rows of a step differs from the usual one by at most this share."""


class Order(NamedTuple):
    """The rows by episode and time. Each flag is about a row and the one after it."""

    positions: Indices
    """Where each row is in the table. A row that only repeats another is left out."""
    is_same_episode: Flags
    is_step: Flags
    """Whether the next row is of the same episode, and the usual time later."""
    clashes: Flags
    """Whether the next row is of the same episode and time, and has other values."""

    def successors(self) -> dict[int, int]:
        """For the position of each row that begins a step, that of the row which ends it."""
        (firsts,) = self.is_step.nonzero()
        return dict(zip(*self.positions[[firsts, firsts + 1],].tolist(), strict=True))


def episode_numbers(cells: Cells, names: Sequence[str], has_times: bool) -> Indices:
    """A number for each row's episode, which the columns `names` label together.

    Without times, a label that comes back after other episodes may have been used again, as in
    files that were joined. So it begins a new episode, unless the episodes are interleaved
    throughout.
    """
    if not names:
        return np.zeros(len(cells.frame), np.intp)
    labels = cells.frame[list(names)].astype("str")
    numbers: Indices = labels.groupby(list(names), sort=False, dropna=False).ngroup().to_numpy()
    changes = np.diff(numbers, prepend=numbers[:1]) != 0
    return numbers if has_times or changes.mean() > 0.5 else changes.cumsum()


def in_order(episodes: Indices, times: Floats, values: Floats) -> Order:
    """Orders rows by their `episodes` and `times`. `values` are their cells, as (rows, columns).

    The episodes are ordered by when they begin, so the order of the file's rows does not matter.
    """
    begins = pd.Series(times).groupby(episodes).transform("min").to_numpy()
    positions = np.lexsort((times, episodes, begins))
    ordered = values[positions]
    is_equal = (ordered[1:] == ordered[:-1]) | (np.isnan(ordered[1:]) & np.isnan(ordered[:-1]))
    is_same_moment = (np.diff(episodes[positions]) == 0) & (np.diff(times[positions]) == 0)
    positions = positions[np.append(True, ~(is_same_moment & is_equal.all(axis=1)))]
    is_same_episode = np.diff(episodes[positions], append=-1) == 0
    spans = np.diff(times[positions], append=np.nan)
    within = spans[is_same_episode & (spans > 0)]
    usual = np.quantile(within, 0.5, method="lower") if len(within) else np.nan
    clashes = is_same_episode & (spans == 0)
    is_clashing = clashes | np.roll(clashes, 1)
    is_step = is_same_episode & (np.abs(spans - usual) <= JITTER * usual)
    return Order(
        positions, is_same_episode, is_step & ~is_clashing & ~np.roll(is_clashing, -1), clashes
    )
