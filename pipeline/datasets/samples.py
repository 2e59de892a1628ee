"""Turns steps into tables of numbers, and samples a dataset within bounded memory."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from replayflow.pipeline.datasets.trial_steps import FIRST
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.spaces.nesting import dotted, members
from replayflow.pipeline.spaces.spaces import Spaces

Numbers = NDArray[np.float64]

_PART_ELEMENTS = 256
_SPREAD_ROWS = 4096
_EARLY_ROWS = 512


class StepTable(NamedTuple):
    """Some steps, with a row for each step and a column for each element."""

    obs: Numbers
    change: Numbers
    """The size of the step in each element. It is 0 if the episode terminated there."""
    action: Numbers
    """The action, with each element scaled from its range to [-1, 1]."""
    first: NDArray[np.bool_]
    """Whether the step is known to begin an episode."""


class Elements:
    """Selects the elements of an observation that have a unit, up to 256 of each part."""

    def __init__(self, spaces: Spaces) -> None:
        self._actions = spaces.actions
        parts = [part for part in spaces.seen if part.has_unit]
        self._indices = {p.name: _evenly(math.prod(p.shape), _PART_ELEMENTS) for p in parts}
        self.names = [
            part.name + (str(list(map(int, np.unravel_index(i, part.shape)))) if part.shape else "")
            for part in parts
            for i in self._indices[part.name]
        ]

    def values(self, rows: Rows, prefix: str = "") -> Numbers:
        """The elements of `obs`, or with the prefix `next_` those of `next_obs`."""
        arrays = [(rows[prefix + name], indices) for name, indices in self._indices.items()]
        return np.hstack([a.reshape(len(a), -1)[:, indices] for a, indices in arrays], dtype=float)

    def bounds(self, space: Any) -> tuple[Numbers, Numbers]:
        """The low and high that `space` declares for each element."""
        boxes = {dotted("obs", path): box for path, box in members(space) if isinstance(box, Box)}
        columns = [
            np.reshape([boxes[name].low, boxes[name].high], (2, -1))[:, indices]
            if name in boxes and math.prod(boxes[name].shape) > indices.max(initial=0)
            else np.tile([[-np.inf], [np.inf]], len(indices))
            for name, indices in self._indices.items()
        ]
        low, high = np.hstack(columns, dtype=float)
        # Many simulators write the largest float for no bound.
        return np.where(low < -1e30, -np.inf, low), np.where(high > 1e30, np.inf, high)

    def steps(self, rows: Rows) -> StepTable:
        """The table of some recorded or simulated steps."""
        obs, actions = self.values(rows), []
        for part in self._actions.parts:
            low, high = (np.ravel(bound).astype(float) for bound in part.bounds())
            values = rows[part.name].reshape(len(obs), -1)
            actions.append((2 * values - low - high)[:, high > low] / (high - low)[high > low])
        change = np.abs(self.values(rows, "next_") - obs) * ~rows["terminated"][:, None]
        return StepTable(obs, change, np.hstack(actions), rows[FIRST])


class DatasetSample:
    """Keeps a dataset's first rows, its first episode starts, and random rows from all over it."""

    def __init__(self, elements: Elements, count: int) -> None:
        self._elements, self._share = elements, _SPREAD_ROWS / count
        self._rng, self._kept = np.random.default_rng(0), list[Rows]()
        self._rows = self._starts = 0

    def see(self, rows: Rows) -> None:
        """Takes in one block."""
        first = rows[FIRST]
        kept = self._rng.random(len(first)) < self._share
        kept |= self._rows + np.arange(len(first)) < _EARLY_ROWS
        kept |= first & (self._starts + first.cumsum() <= _EARLY_ROWS)
        self._rows, self._starts = self._rows + len(first), self._starts + int(first.sum())
        if kept.any():
            self._kept.append(self._elements.steps({k: v[kept] for k, v in rows.items()})._asdict())

    def steps(self) -> StepTable:
        """The table of the rows that it has kept."""
        return StepTable(**join(self._kept))


def _evenly(count: int, most: int) -> NDArray[np.intp]:
    """At most `most` indices, evenly spread over `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)
