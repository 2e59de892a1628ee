"""Estimates policies' returns from some recorded episodes, and says what can be concluded."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from replayflow.pipeline.model.model import Model
from replayflow.pipeline.progress.events import Estimate, Interval
from replayflow.pipeline.progress.intervals import mean_bounds
from replayflow.pipeline.progress.verdicts import LEAST_COVERAGE
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.roles.estimate.coding import Coding
from replayflow.pipeline.roles.estimate.plant import Plant
from replayflow.pipeline.roles.estimate.replaying import Replayed, replay
from replayflow.pipeline.roles.estimate.support import Support
from replayflow.pipeline.runs.held_out import ONGOING
from replayflow.pipeline.spaces.spaces import Spaces

_MEMBER_DEVIATIONS = 2.78
"""Student's factor for a 95% interval, from the spread of five members."""
_IMITATIONS = 2
_LONG_RUN_STEPS = 2000
_LEAST_ERROR = 0.05
"""No model is trusted to within less than this share of the returns' standard deviation."""


class Estimator:
    """A model of the plant and of its controller, which takes some seconds to fit.

    A clone of the controller, with new dither, ought to return in that model what was recorded. By
    as much as it does not, the model or the clone is wrong. So a policy's gain is measured from
    halfway between the two returns, and every interval is widened by their difference.
    """

    @torch.no_grad()
    def __init__(self, spaces: Spaces, episodes: Rows) -> None:
        """`episodes` are the steps of two or more, each of which is terminated or truncated."""
        rng = torch.Generator().manual_seed(0)
        self._coding = coding = Coding(spaces, episodes)
        self._steps, self._actions = coding.steps, spaces.actions
        self._plant, self._support = Plant(coding, rng), Support(coding, rng)
        self._logged = np.bincount(self._steps.episode, episodes["reward"])
        imitations = [self._replay(self._support.imitated).returns for _ in range(_IMITATIONS)]
        imitated = torch.stack(imitations).mean(dim=0)
        self._reference = (imitated + torch.from_numpy(self._logged)) / 2
        miss = imitated.mean().item() - self._logged.mean()
        self._error = math.hypot(miss, _LEAST_ERROR * self._logged.std())
        is_ongoing = np.mean(episodes.get(ONGOING, 0)) > 0.5
        self._long_run = self._in_the_long_run(self._support.imitated) if is_ongoing else None

    @torch.no_grad()
    def estimate(self, policy: Model) -> Estimate:
        """Estimates the return of the greedy actions of `policy`."""
        support, coding = self._support, self._coding

        def act(state: Tensor) -> Tensor:
            return coding.vectors(self._actions.flatten(policy.act(coding.observations(state))))

        played = self._replay(act)
        # A gain counts only if it is also there without the actions whose effect is a guess.
        held = self._replay(lambda state: support.nearest(state, act(state))[0])
        gains, held_gains = (one.returns - self._reference for one in (played, held))
        coverage, logged = self._coverage(played), float(self._logged.mean())
        difference = _hull(self._interval(gains), self._interval(held_gains))
        if self._long_run is not None:
            # A policy may gain within each stretch, and yet slowly drive the plant away.
            lasting = self._in_the_long_run(act) - self._long_run
            difference = _hull(difference, self._interval(lasting))
        own = self._interval(gains + torch.from_numpy(self._logged))
        if coverage < LEAST_COVERAGE:
            difference = self._without_data(difference, coverage)
        low, high = difference
        verdict: Literal["better", "worse", "unknown"] = (
            "better" if low > 0 else "worse" if high < 0 else "unknown"
        )
        return Estimate(
            estimate=logged + gains.mean().item(),
            estimate_ci=_hull(own, (logged + low, logged + high)),
            logged_return=logged,
            difference_ci=difference,
            coverage=coverage,
            verdict=verdict,
            episodes=len(self._logged),
            episode_steps=len(self._steps.reward) / len(self._logged),
        )

    def _replay(self, act: Callable[[Tensor], Tensor]) -> Replayed:
        return replay(self._steps, self._plant, act)

    def _in_the_long_run(self, act: Callable[[Tensor], Tensor]) -> Tensor:
        """The return for each stretch's length of steps, once the stretches go on and on."""
        length = len(self._steps.reward) / len(self._logged)
        horizon = max(_LONG_RUN_STEPS, 2 * int(length))
        return replay(self._steps, self._plant, act, horizon).returns * length / horizon

    def _coverage(self, played: Replayed) -> float:
        _, has_action = self._support.nearest(played.state, played.action)
        is_covered = has_action & self._support.has_states(played.state)
        return min((played.weight[is_covered].sum() / played.weight.sum()).item(), 1)

    def _interval(self, values: Tensor) -> Interval:
        """The interval for the mean of (members, episodes) of `values`.

        It joins the luck of the episodes, the members' disagreement, and the model's known error.
        """
        mean, (low, high) = values.mean().item(), mean_bounds(values.mean(dim=0).numpy())
        doubt = _MEMBER_DEVIATIONS * values.mean(dim=1).std().item()
        below, above = (math.hypot(side, doubt, self._error) for side in (mean - low, high - mean))
        return mean - below, mean + above

    def _without_data(self, difference: Interval, coverage: float) -> Interval:
        """Widens `difference` to include 0, and any recorded reward in the steps not covered."""
        reward, uncovered = self._steps.reward, (1 - coverage) * self._steps.lengths.max().item()
        low, high = _hull(difference, (0, 0))
        worst, best = (uncovered * (end - reward.mean()).item() for end in reward.aminmax())
        return low + worst, high + best


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)
