"""Keeps an offline policy as near to the recorded actions as their own variation calls for.

Data shows what another action would have done only where the actions have varied for the same
observation. So the learner first clones the recorded behaviour, and what the clone cannot explain
is that variation. From then on the weight of the cloning loss is a Lagrange multiplier: it rises
while the policy departs from the recorded actions by more than the variation allows, and otherwise
falls back to `agent.imitation`. Without variation, the policy stays the clone.

Discrete actions need no such bound, since the conservative loss already rules out a choice that
the data lacks. Their variation is measured only to advise the user.
"""

import math
from collections import deque

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.model.model import Model
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.variation import DEVIATIONS_PER_MEDIAN, LEAST_VARIATION, Variation

_REACH = 1.5
"""How far the policy may depart from the recorded behaviour, in units of its variation."""
_CLONING_SHARE, _CLONING_UPDATES, _CLONING_UPDATES_ONLINE = 0.2, (1000, 4000), 500
_CLONING_WEIGHT = 100.0
_RATE = 0.01
"""The most by which one update changes the logarithm of the weight."""
_MEASUREMENTS = 16


class Tether:
    """Gives the learner the weight of its imitation loss, and stores the data's variation."""

    def __init__(self, run: Run, model: Model) -> None:
        self._run, self._model, self._is_online = run, model, run.record.source.collects
        self._size = model.spaces.actions.continuous_size
        self._variation = run.state().variation
        self._recent: deque[NDArray[np.float64]] = deque(maxlen=_MEASUREMENTS)
        self._factor = 1.0
        """The weight, as a multiple of `agent.imitation`."""
        planned = np.clip(
            _CLONING_SHARE * (run.config.learner_steps or math.inf), *_CLONING_UPDATES
        )
        self._cloning_updates = _CLONING_UPDATES_ONLINE if self._is_online else planned

    def weight(self, stack: Rows, updates: int, imitation: float) -> float:
        """The weight for a `stack` of batches that follows so many `updates`.

        `imitation` is the present value of `agent.imitation`. The model must not be learning.
        """
        if self._variation is not None and not self._size:
            return imitation
        self._recent.append(spread := self._spread({k: v[0] for k, v in stack.items()}))
        if self._variation is None:
            if updates >= self._cloning_updates and len(self._recent) == _MEASUREMENTS:
                self._end_cloning()
            return imitation * (_CLONING_WEIGHT if self._size else 1)
        if self._variation.is_too_small and not self._is_online:
            return imitation * _CLONING_WEIGHT
        # Online, the policy's own exploration adds the variation that the first rows may lack.
        variation = np.maximum(self._variation.continuous, LEAST_VARIATION)
        allowed = variation * math.hypot(1, _REACH / imitation)
        excess = np.clip(2 * ((spread[: self._size] / allowed).max() - 1), -1, 1)
        self._factor *= math.exp(_RATE * len(stack["reward"]) * excess)
        self._factor = min(max(self._factor, 1), _CLONING_WEIGHT)
        return imitation * self._factor

    def _spread(self, rows: Rows) -> NDArray[np.float64]:
        """How far the recorded actions lie from the policy's, for each element as in `Variation`.

        It goes by the median, since a rule that jumps leaves any clone a few large errors. Actions
        on a bound are left out, since dither is clipped away there.
        """
        recorded, greedy = self._model.recorded_and_greedy(rows)
        gaps, size = np.abs(greedy - recorded), self._size
        inner = np.ma.masked_where(np.abs(recorded[:, :size]) > 1 - 1e-4, gaps[:, :size])
        medians = [np.median(one.compressed()) if one.count() else 0 for one in inner.T]
        return np.append(DEVIATIONS_PER_MEDIAN * np.array(medians), (gaps[:, size:] > 0).mean(0))

    def _end_cloning(self) -> None:
        spread = np.mean(self._recent, axis=0).tolist()
        self._variation = Variation(continuous=spread[: self._size], discrete=spread[self._size :])
        self._run.update(RunState(variation=self._variation))
        self._model.restart_actor_optimizer()
