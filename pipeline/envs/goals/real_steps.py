"""Learns from real steps where a goal environment's episodes end, and whether its rewards are those
of `compute_reward`.

A step's *shortfall* is how much less `compute_reward` gives than it would with the goal exactly
met. Its *residual* is the part of its reward that `compute_reward` does not give.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.goals.rules import GoalRules, Goals, Infos, Numbers
from replayflow.pipeline.envs.infos import SUCCESS_KEYS, Outcome
from replayflow.pipeline.errors import InputError

Flags = NDArray[np.bool_]

_ROUNDING = 1e-6
_ENOUGH_EPISODES = 3
_ENOUGH_STEPS = 100
_KEPT = 100
REWARD_REMEDY = (
    "Hindsight would store wrong rewards. Give the outermost wrapper, or the environment, a "
    "compute_reward that returns the reward of step for the goals that it shows, or train with "
    "replay.hindsight=0."
)


class GoalRewardError(InputError):
    """The rewards of real steps depend on the goal in another way than `compute_reward` does."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"{finding} {REWARD_REMEDY}")


class RealSteps(NamedTuple):
    """Consecutive steps of one episode, beside what the goal functions say of them."""

    achieved: Goals
    goals: Goals
    infos: Infos
    given: Numbers
    """The rewards of `step`."""
    explained: Numbers
    """The rewards of `compute_reward`."""
    best: Numbers
    """The rewards of `compute_reward`, had each step met its goal exactly."""

    @classmethod
    def of(
        cls, rules: GoalRules, achieved: Goals, desired: Goals, infos: Infos, given: Numbers
    ) -> Self:
        """Asks the goal functions about some steps. `desired` is one row longer than the rest,
        since it begins with the goal before the first step.
        """
        goals, explained = rules.own_goals(achieved, desired[:-1], desired[1:], infos, given)
        best = rules.rewards(achieved, achieved.astype(desired.dtype), infos)
        return cls(achieved, goals, infos, given, explained, best)

    def shortfalls(self) -> Numbers:
        return shortfalls(self.explained, self.best)

    def reached(self) -> Flags:
        """Whether each step has reached its goal, which is when it has no shortfall.

        A crash that costs the same under every goal has no shortfall either. So a step must also
        earn more than all those that missed.
        """
        has_none = self.shortfalls() == 0
        return np.asarray(
            has_none & (self.explained > self.explained[~has_none].max(initial=-math.inf))
        )


def shortfalls(rewards: Numbers, best: Numbers) -> Numbers:
    """By how much each reward falls short of the `best`. A difference of rounding counts as 0."""
    return np.where(best - rewards > _ROUNDING * np.abs(best), best - rewards, 0)


class GoalEndings:
    """Learns from real episodes which steps a goal ends.

    `compute_terminated` is believed unless real steps mostly go on where it is true. Where it
    explains no ending, reaching a goal ends a copy if that has more often ended an episode than
    not. These are votes, so that one step on the edge of a tolerance decides nothing.
    """

    def __init__(self, rules: GoalRules, ends_at_goal: bool | None) -> None:
        """`ends_at_goal` is what a trial has shown, if anything. It holds until a real goal is
        reached.
        """
        self._rules, self._expected = rules, ends_at_goal
        self._belief = 0
        """The steps that bore `compute_terminated` out, less those that went on against it."""
        self._votes = 0
        """The steps that ended an episode at its goal, less those that went on from a goal."""
        self._least_going_on = math.inf
        """The smallest shortfall of a step after which the episode went on."""
        self._near_endings = deque[float](maxlen=_KEPT)
        """With a dense reward, the shortfalls of endings that were nearer to their goals than any
        step that went on."""

    def see(self, real: RealSteps, terminated: bool, outcome: Outcome | None) -> bool:
        """Learns from one episode, and returns whether it ended because of its own goal.

        Such an episode would have gone on under another goal.
        """
        going_on, reached = slice(-1 if terminated else None), real.reached()
        missing = real.shortfalls()
        self._votes -= int(reached[going_on].sum())
        self._least_going_on = missing[going_on].min(initial=self._least_going_on)
        stated = self._rules.endings(real.achieved, real.goals, real.infos)
        if stated is not None:
            self._belief += int(terminated and stated[-1]) - int(stated[going_on].sum())
            if terminated and stated[-1] and self._belief >= 0:
                return True
        elif self._expected is None and real.best.max() > 0:
            # Copies that went on past a paying goal would be worth more than any episode can be.
            self._expected = any(key in SUCCESS_KEYS for key in real.infos[-1]) or None
        if not terminated or outcome is Outcome.FAILURE:
            return False
        if reached[-1]:
            self._votes += 1
        elif 0 < missing[-1] < self._least_going_on:
            self._near_endings.append(missing[-1])
        radius = self._radius()
        is_near = radius is not None and 0 < missing[-1] <= radius
        return bool(reached[-1] or is_near or (stated is None and outcome is Outcome.SUCCESS))

    def under(self, achieved: Goals, goals: Goals, infos: Infos, missing: Numbers) -> Flags:
        """Whether each step would have ended its episode under `goals`, for which its shortfall is
        `missing`.
        """
        stated = self._rules.endings(achieved, goals, infos) if self._belief >= 0 else None
        radius = self._radius()
        ends = missing <= (-1 if radius is None else radius)
        return ends if stated is None else ends | stated

    def _radius(self) -> float | None:
        """The largest shortfall that ends an episode. None if no goal ends one."""
        near = [one for one in self._near_endings if one < self._least_going_on]
        near = near if len(near) >= _ENOUGH_EPISODES else []
        votes = self._votes + len(near)
        return max(near, default=0) if votes > 0 or (votes == 0 and self._expected) else None


class RewardAudit:
    """Watches real episodes, and raises a `GoalRewardError` if residuals depend on the goal.

    A relabelled copy keeps the residual of its step, so it would then get a wrong reward. A
    residual that does not depend on the goal, such as the cost of a collision, is sound.
    """

    def __init__(self, seeks_trend: bool) -> None:
        """`seeks_trend` also looks for residuals that follow a dense reward.

        That suits only actions with noise in them. A controller without noise spends effort in step
        with the distance to its goal, and the cost of that would pass for a trend.
        """
        self._usual: float | None = None
        self._lowest, self._highest, self._missed = math.inf, -math.inf, 0
        """The range of the residuals of the steps that missed their goals, and their number."""
        self._arrivals = deque[tuple[float, float]](maxlen=_KEPT)
        """What `step` and `compute_reward` gave for each episode's first step at its goal."""
        self._paid_episodes, self._farthest_paid, self._nearest_unpaid = 0, 0.0, math.inf
        self._first_steps: list[RealSteps] | None = [] if seeks_trend else None

    def see(self, real: RealSteps) -> None:
        """Checks the steps of one more episode."""
        tolerance = 1e-3 * np.abs([real.given, real.explained, real.best]).max()
        checks: tuple[Callable[[RealSteps, float], str | None], ...]
        checks = (self._at_goals, self._near_goals, self._trend)
        for check in checks:
            if finding := check(real, tolerance):
                raise GoalRewardError(finding)

    def _at_goals(self, real: RealSteps, tolerance: float) -> str | None:
        """Finds steps at their goals whose residuals are unlike those of all other steps."""
        reached = real.reached()
        missed = (real.given - real.explained)[~reached]
        self._lowest = missed.min(initial=self._lowest)
        self._highest = missed.max(initial=self._highest)
        self._missed += len(missed)
        if not reached.any():
            return None
        self._arrivals.append((real.given[reached][0], real.explained[reached][0]))
        if self._missed < _ENOUGH_STEPS:
            return None
        given, explained = np.array(self._arrivals).T
        residuals, margin = given - explained, self._highest - self._lowest + tolerance
        odd = (residuals < self._lowest - margin) | (residuals > self._highest + margin)
        if odd.sum() < max(_ENOUGH_EPISODES, len(odd) / 2):
            return None
        return (
            f"Where a goal is reached, step gives {given[odd][0]:g} and compute_reward "
            f"{explained[odd][0]:g}, and no other step has such a difference."
        )

    def _near_goals(self, real: RealSteps, tolerance: float) -> str | None:
        """Finds steps that `step` pays as a goal and `compute_reward` does not, and that are all
        nearer to their goals than any other."""
        residuals, missing = real.given - real.explained, real.shortfalls()
        if self._usual is None:
            self._usual = float(np.median(residuals))
        missed = missing > 2 * tolerance
        paid = missed & (np.abs(residuals - self._usual - missing) <= tolerance)
        offsets = np.subtract(real.achieved, real.goals, dtype=np.float64)
        distances = np.linalg.norm(offsets.reshape(len(missed), -1), axis=1)
        self._paid_episodes += bool(paid.any())
        self._farthest_paid = distances[paid].max(initial=self._farthest_paid)
        self._nearest_unpaid = distances[missed & ~paid].min(initial=self._nearest_unpaid)
        is_enough = self._paid_episodes >= _ENOUGH_EPISODES and self._missed >= _ENOUGH_STEPS
        if not (is_enough and self._farthest_paid < self._nearest_unpaid < math.inf):
            return None
        return (
            f"step pays for a goal up to a distance of {self._farthest_paid:g} from it, where "
            "compute_reward does not. Do the two take goals in the same unit?"
        )

    def _trend(self, real: RealSteps, tolerance: float) -> str | None:
        """Finds, in the first episodes, residuals that rise or fall with a dense reward."""
        if (first := self._first_steps) is None:
            return None
        first.append(real)
        goals = {one.goals[0].tobytes() for one in first}
        is_varied = len(goals) >= _ENOUGH_EPISODES or len(first) >= _KEPT
        if sum(len(one.given) for one in first) < _ENOUGH_STEPS or not is_varied:
            return None
        self._first_steps = None
        given, explained = np.hstack([(one.given, one.explained) for one in first])
        rises = np.diff((given - explained)[explained.argsort()])
        rises = rises[np.abs(rises) > tolerance]
        if len(rises) < 5 or abs(np.sign(rises).sum()) < len(rises):
            return None
        worst = np.abs(given - explained).argmax()
        return (
            f"step gives {given[worst]:g} where compute_reward gives {explained[worst]:g}, and "
            "the difference follows the goal's reward, as when that is scaled or clipped."
        )
