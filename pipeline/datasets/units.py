"""Finds recorded observations that are in other units than the simulator's.

The range of a dataset's values shows little, since an expert reaches states that random actions
never do, and a Box may be declared too small. So each test compares like with like: episode starts
with resets, and steps with the simulator's from about the same states.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.datasets.dataset import Declared
from replayflow.pipeline.datasets.samples import DatasetSample, Elements, Numbers, StepTable
from replayflow.pipeline.datasets.trial_steps import TrialSteps
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.spaces.spaces import Spaces

Flags = NDArray[np.bool_]

_FAR = 5
"""A value is far from a range if it lies this many of its widths outside it."""
_STEP_FACTOR = 4
"""How many times larger or smaller than the simulator's a sound step may be."""
_WALK_FACTOR = 20
"""How many times faster than random actions an expert may move inside the Box."""
_ROW_STEPS = 5
"""How many steps a finished row is taken to span at most."""
_NEAREST_ROWS = 16
_FEWEST_ROWS = 20
_FEWEST_RESETS = 8


class UnitCheck:
    """Reads a dataset block by block, and then says what does not fit the environment."""

    def __init__(self, spaces: Spaces, trial: TrialSteps, declared: Declared, count: int) -> None:
        self._elements = elements = Elements(spaces)
        self._declared, self._is_discrete = declared, spaces.actions.discrete
        self._sample, self._row_steps = DatasetSample(elements, count), 1
        self._low, self._high = elements.bounds(trial.observation_space)
        self._width = np.where(self._high > self._low, self._high - self._low, np.inf)
        live = None if trial.steps is None else elements.steps(trial.steps)
        self._has_sound_box: Flags = np.full(len(elements.names), True)
        if live is not None:
            self._has_sound_box = np.asarray((self._outside(live.obs) < 0.1).all(axis=0))
        self._live = live if live is not None and live.first.sum() >= _FEWEST_RESETS else None
        self._farthest = np.clip(0.0, self._low, self._high)
        self._largest_step = self._largest_step_inside = np.zeros(len(elements.names))
        self._leaves_box = np.full(len(elements.names), False)

    def see(self, rows: Rows, spans_steps: bool) -> None:
        """Takes in a block. `spans_steps` says whether its rows are n-step transitions."""
        self._sample.see(rows)
        if spans_steps:
            self._row_steps = _ROW_STEPS
        obs, next_obs = self._elements.values(rows), self._elements.values(rows, "next_")
        both = np.vstack([self._farthest, obs, next_obs])
        self._farthest = np.take_along_axis(both, self._outside(both).argmax(0)[None], 0)[0]
        step, is_inside = np.abs(next_obs - obs), self._outside(obs) == 0
        self._largest_step = np.maximum(self._largest_step, step.max(axis=0))
        self._largest_step_inside = np.maximum(self._largest_step_inside, (step * is_inside).max(0))
        self._leaves_box |= (is_inside & (self._outside(next_obs) > 0)).any(axis=0)

    def fault(self) -> str | None:
        """Says which element is in other units, and how that shows, or gives None."""
        for wrong, complaint, recorded, expected in self._tests():
            if wrong.any():
                at = int(wrong.argmax())
                return (
                    f"{self._elements.names[at]} {complaint.format(recorded[at], expected[at])}. "
                    "Recorded observations must be as the environment gives them: in its units, "
                    "and not normalized"
                )
        return None

    def _tests(self) -> Iterator[tuple[Flags, str, Numbers, Numbers]]:
        """Runs each test.

        For each, it gives the elements that fail, a complaint with two blanks, and the recorded and
        the expected figure of every element, which fill those blanks.
        """
        data, live = self._sample.steps(), self._live
        bound = np.clip(self._farthest, self._low, self._high)
        outside = "reaches {:.4g}, but the environment's Box ends at {:.4g}"
        yield self._is_far_outside(data), outside, self._farthest, bound
        is_suspect = self._may_be_rescaled(data)
        is_often_outside = (self._outside(data.obs) > 0.1).mean(axis=0) > 0.01
        rescaled = "looks normalized or rescaled: it "
        wrong = is_suspect & is_often_outside & self._has_sound_box
        yield wrong, rescaled + outside, self._farthest, bound
        if live is None:
            return
        pair = _Comparison(data, live)
        if data.first.any():
            starts = "starts its episodes at a size of {:.4g}, and the simulator's at {:.4g}"
            sizes = [np.abs(one.obs[one.first]).mean(axis=0) for one in (data, live)]
            # Demonstrations may begin anywhere in a Box that has bounds.
            may_start = np.isfinite(self._width) & self._has_sound_box
            is_outside = (self._outside(data.obs[data.first]) > 0.5).all(axis=0)
            is_outside &= self._has_sound_box
            yield (pair.starts_elsewhere() & ~may_start) | is_outside, starts, sizes[0], sizes[1]
            yield pair.starts_unlike() & is_suspect, rescaled + starts, sizes[0], sizes[1]
        else:
            spreads = "has a standard deviation of {:.4g}, and the simulator's one of {:.4g}"
            yield (
                pair.is_scaled() & is_suspect,
                rescaled + spreads,
                data.obs.std(0),
                live.obs.std(0),
            )
        if len(data.obs) < _FEWEST_ROWS:
            return
        large = "changes by {:.4g} in a step, where the simulator's changes by {:.4g} at most"
        near, most = pair.nearest_change(self._is_discrete), live.change.max(axis=0)
        is_large = (most > 0) & (near > _STEP_FACTOR * self._row_steps * most)
        yield is_large & ~pair.starts_alike, large, near, most
        small = "changes by {:.4g} in a step at most, where the simulator's changes by {:.4g}"
        yield pair.is_shrunk(self._is_discrete), small, data.change.max(0), pair.usual_change

    def _outside(self, values: Numbers) -> Numbers:
        """How far each value lies outside the Box, in its widths."""
        return np.asarray(np.maximum(self._low - values, values - self._high).clip(0) / self._width)

    def _is_far_outside(self, data: StepTable) -> Flags:
        """Whether values lie far outside the Box, without having left a small one step by step."""
        distance = self._outside(self._farthest)
        has_walked = self._leaves_box & (self._largest_step / self._width < distance / _FAR)
        if self._live is None:
            has_walked &= data.first.any() & ~self._outside(data.obs[data.first]).any(axis=0)
        else:
            most = _WALK_FACTOR * self._live.change.max(axis=0)
            has_walked &= self._largest_step_inside <= most
        return np.asarray((distance > _FAR) & self._has_sound_box & ~has_walked)

    def _may_be_rescaled(self, data: StepTable) -> Flags:
        """Whether the data looks standardized, or declares a wrapper or a Box that rescales it.

        Sound data may look so too, so this only makes the other tests stricter.
        """
        mean, std = data.obs.mean(axis=0), data.obs.std(axis=0)
        is_standard = ((np.abs(mean) < 0.4) & (std > 0.7) & (std < 1.3))[std > 1e-3]
        looks_so = len(data.obs) >= _FEWEST_ROWS and is_standard.sum() > 0.7 * len(is_standard)
        says_so = any("normalizeobs" in name.lower() for name in self._declared.wrappers)
        low, high = self._elements.bounds(self._declared.observation_space)
        with np.errstate(all="ignore"):
            ratio = (high - low) / self._width
        has_other_box = np.isfinite(ratio) & (ratio > 0) & ((ratio < 2 / 3) | (ratio > 3 / 2))
        return np.asarray(has_other_box | looks_so | says_so)


class _Comparison:
    """Compares recorded steps with the simulator's. Each result has a value for each element."""

    def __init__(self, data: StepTable, live: StepTable) -> None:
        self._data, self._live = data, live
        self._starts, self._resets = data.obs[data.first], live.obs[live.first]

    @cached_property
    def starts_alike(self) -> Flags:
        """Whether episodes start in the range of the resets, which shows that the unit is right."""
        spread = np.ptp(self._resets, axis=0)
        if not len(self._starts):
            return np.full(len(spread), False)
        is_inside = (_distance(self._starts, self._resets) <= 0.5).mean(axis=0) > 0.9
        is_as_wide = np.abs(self._starts).max(axis=0) > np.abs(self._resets).max(axis=0) / 10
        return np.asarray((spread > 0) & is_inside & is_as_wide)

    @cached_property
    def usual_change(self) -> Numbers:
        """The typical size of the simulator's steps.

        Random actions may make the simulator diverge, so that of its first steps is taken if it is
        less.
        """
        overall, first = (_typical(self._live.change[rows]) for rows in (..., self._live.first))
        return np.where(first > 0, np.minimum(first, overall), overall)

    def starts_elsewhere(self) -> Flags:
        """Whether episodes start far from all of the simulator's states.

        The pieces of a long log that has travelled there at the usual speed do not count.
        """
        is_far = _distance(self._data.obs, self._live.obs) > _FAR
        most, first = self._live.change.max(axis=0), self._data.first
        are_all_fast = (_typical(self._data.change[first]) > 2 * most)[most > 0].all()
        starts_far = is_far[first].mean(axis=0) > 0.5
        return np.asarray(is_far.all(axis=0) | (starts_far & ((most == 0) | are_all_fast)))

    def starts_unlike(self) -> Flags:
        """Whether many episodes start outside the range of resets, or all in a sliver of it."""
        spread = np.ptp(self._resets, axis=0)
        margin = np.maximum(spread / 2, self._data.obs.std(axis=0) / 10)
        low, high = self._resets.min(axis=0) - margin, self._resets.max(axis=0) + margin
        is_outside = ((self._starts < low) | (self._starts > high)).mean(axis=0) > 0.25
        is_narrow = (len(self._starts) >= _FEWEST_RESETS) & (np.ptp(self._starts, 0) < spread / 4)
        return np.asarray(is_outside | is_narrow | (self.is_scaled() & ~self.starts_alike))

    def is_scaled(self) -> Flags:
        """Whether values and steps both differ widely from the simulator's, and in the same way."""
        with np.errstate(all="ignore"):
            values = self._data.obs.std(axis=0) / self._live.obs.std(axis=0)
            steps = _typical(self._data.change) / _typical(self._live.change)
        ratios = np.array([values, steps])
        is_known = (np.isfinite(ratios) & (ratios > 0)).all(axis=0)
        return np.asarray(is_known & ((ratios > 3).all(axis=0) | (ratios < 1 / 3).all(axis=0)))

    def nearest_change(self, is_discrete: bool) -> Numbers:
        """The typical size of the recorded steps that begin nearest to the simulator's states."""
        data = self._data
        if data.first.any():
            rows, count = data.first, max(len(self._starts) // 4, _FEWEST_RESETS // 2)
        else:
            # A controller at rest takes small steps in any unit.
            force = np.abs(data.action).max(axis=1, initial=0)
            rows = data.change.any(axis=1) & (is_discrete | (force >= force.max() / 2))
            count = _NEAREST_ROWS
        nearest = _distance(data.obs[rows], self._live.obs).max(axis=1).argsort(kind="stable")
        return _typical(data.change[rows][nearest[:count]])

    def is_shrunk(self, is_discrete: bool) -> Flags:
        """Whether values and steps are far smaller than the recorded actions can explain.

        Two of three signs must show, since an expert may well keep one element, such as an error,
        far smaller than random actions do.
        """
        data, largest = self._data, self._data.change.max(axis=0)
        values = self._starts if len(self._starts) else data.obs
        is_tiny = np.abs(values).max(axis=0) < np.abs(self._resets).max(axis=0) / 10
        force = np.where(is_tiny & is_discrete, 1, np.ptp(data.action, axis=0).min(initial=2) / 2)
        moves = (largest > 0) & (self.usual_change > 0)
        is_small = moves & (largest * _STEP_FACTOR < force * self.usual_change)
        is_slow = largest * _STEP_FACTOR < force.max() * self._live.change.max(axis=0)
        are_all_slow = moves.any() & is_slow[moves].all()
        signs = np.sum([is_small, is_tiny, moves & are_all_slow], axis=0)
        return np.asarray((signs >= 2) & ~self.starts_alike)


def _distance(values: Numbers, others: Numbers) -> Numbers:
    """How far each value lies outside the range of `others`, in its widths. 0 if it has none."""
    low, high = others.min(axis=0), others.max(axis=0)
    width = np.where(high > low, high - low, np.inf)
    return np.asarray(np.maximum(low - values, values - high).clip(0) / width)


def _typical(changes: Numbers) -> Numbers:
    """The median of each element's changes, or 0 for one that seldom changes."""
    return np.array(
        [np.median(one[one > 0]) if (one > 0).sum() > len(one) / 5 else 0 for one in changes.T]
    )
