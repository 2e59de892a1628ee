"""Measures what passes through a collector and the learner, for the progress events.

Seeing a step or an update only keeps references. The arithmetic is done when a reading is taken.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.replay.layout import chunk_ids, chunk_time
from replayflow.pipeline.spaces.actions import ContinuousPart, DiscretePart, Named
from replayflow.pipeline.spaces.spaces import Observations, Spaces

Reading = dict[str, Any]
"""Measurements, under their names in a progress event."""

_READING_SECONDS = 0.5
# Neighbouring steps look alike, so only every eighth counts towards a deviation.
_STRIDE = 8
_KEPT_STEPS = 64
_KEPT_NUMBERS = 1 << 16
_SHOWN_PARTS = 16
_NEAR_BOUND = 0.9


class StepGauges:
    """Measures a collector's rewards, observations, actions and exploration."""

    def __init__(self, spaces: Spaces, instances: int) -> None:
        self._parts = [part for part in spaces.seen if part.is_gauged]
        self._action_parts = spaces.actions.parts
        numbers = instances * sum(math.prod(part.shape) for part in self._parts)
        kept = min(max(_KEPT_NUMBERS // max(numbers, 1), 2), _KEPT_STEPS)
        self._obs: deque[Observations] = deque(maxlen=kept)
        self._actions: deque[Named] = deque(maxlen=_KEPT_STEPS)
        self._rewards: list[tuple[NDArray[np.float64], NDArray[np.bool_]]] = []
        self._least, self._greatest = math.inf, -math.inf
        self._exploration: NDArray[np.float32] | None = None
        self._steps = self._steps_when_asked = 0
        self._due = 0.0

    def see(self, step: Step, exploration: NDArray[np.float32] | None) -> None:
        """Takes in a step. `exploration` is None for the warm-up's random actions."""
        self._rewards.append((step.reward, step.valid))
        self._exploration = exploration
        if self._steps % _STRIDE == 0:
            self._obs.append({part.name: step.obs[part.name] for part in self._parts})
            if exploration is not None:
                self._actions.append(step.action)
        self._steps += 1

    def reading(self) -> Reading | None:
        """The measurements so far, or None if it is too soon after the last reading.

        A call with no step since the previous call is a collector's last, so it is never too soon.
        """
        is_closing, self._steps_when_asked = self._steps == self._steps_when_asked, self._steps
        if not self._rewards or not (is_closing or time.monotonic() >= self._due):
            return None
        self._due = time.monotonic() + _READING_SECONDS
        rewards, valid = map(np.concatenate, zip(*self._rewards, strict=True))
        self._rewards = []
        self._least = float(rewards.min(initial=self._least, where=valid))
        self._greatest = float(rewards.max(initial=self._greatest, where=valid))
        reading: Reading = {"observations": self._observations()}
        if self._least <= self._greatest:
            reading |= {"reward_min": self._least, "reward_max": self._greatest}
        if self._exploration is not None:
            reading["exploration"] = _short(self._exploration.mean())
        if self._actions:
            reading["actions"] = {
                part.name: _action_spread(part, _rows(self._actions, part.name))
                for part in self._action_parts[:_SHOWN_PARTS]
            }
        return reading

    def _observations(self) -> dict[str, dict[str, float]]:
        """The largest absolute mean, and the range of deviations, of each part's elements."""
        spreads = {}
        for part in self._parts:
            if (values := _rows(self._obs, part.name)).size:
                std = values.std(axis=0)
                spreads[part.name] = {
                    "offset": _short(np.abs(values.mean(axis=0)).max()),
                    "std_min": _short(std.min()),
                    "std_max": _short(std.max()),
                }
        largest = sorted(spreads, key=lambda name: -max(spreads[name].values()))
        return {name: spreads[name] for name in sorted(largest[:_SHOWN_PARTS])}


class UpdateGauges:
    """Measures the learner's metrics, and the priorities and ages of the last rows drawn."""

    def __init__(self) -> None:
        self._totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])
        self._means: dict[str, float] = {}
        self._reward = 0.0
        self._last: tuple[NDArray[np.float32], NDArray[np.int64]] | None = None

    def see(
        self,
        metrics: Mapping[str, float],
        priorities: NDArray[np.float32],
        keys: NDArray[np.int64],
        rewards: NDArray[np.float32],
    ) -> None:
        """Takes in a stack of updates. The arrays are (updates, rows)."""
        for name, value in metrics.items():
            total = self._totals[name]
            total[0] += value * len(priorities)
            total[1] += len(priorities)
        self._last = priorities[-1], keys[-1]
        self._reward = max(self._reward, float(np.abs(rewards).max()))

    def reading(self, now: float) -> Reading:
        """The measurements since the last reading. Without new updates, they stay the same."""
        self._means |= {name: total / count for name, (total, count) in self._totals.items()}
        self._totals.clear()
        if self._last is None:
            return {}
        priorities, keys = self._last
        stored_at = chunk_time(chunk_ids(keys))
        quantiles = np.quantile(priorities, [0.1, 0.5, 0.9]).tolist()
        return {
            "loss": self._means.get("loss"),
            "learner": dict(self._means),
            "priority": dict(zip(("p10", "median", "p90"), quantiles, strict=True)),
            "reward_drawn": _short(self._reward),
            "sample_age_seconds": _short(max(now - float(stored_at.mean()), 0)),
        }


def _action_spread(
    part: ContinuousPart | DiscretePart, values: NDArray[np.float64]
) -> dict[str, float]:
    """How varied one part of the actions is, which shows a policy that is stuck."""
    if isinstance(part, DiscretePart):
        counts = [np.unique(column, return_counts=True)[1].max() for column in values.T]
        return {"commonest": _short(np.mean(counts) / len(values))}
    # An element without a range is always at its bound.
    scaled = part.to_agent(values)[:, np.less(part.low, part.high)]
    if not scaled.size:
        return {}
    return {
        "std": _short(scaled.std(axis=0).mean()),
        "at_bounds": _short((np.abs(scaled) >= _NEAR_BOUND).mean()),
    }


def _rows(steps: deque[Named], name: str) -> NDArray[np.float64]:
    values = np.concatenate([step[name] for step in steps], dtype=np.float64)
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _short(value: Any) -> float:
    """Rounds to four digits, which keeps the 2,000 events that a run stores small."""
    return float(f"{value:.4g}")
