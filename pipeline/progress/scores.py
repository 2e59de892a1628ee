"""Sums episodes up as scores with intervals, and compares two policies on the same episodes."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from replayflow.pipeline.envs.infos import Outcome
from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress.events import Difference, InfoSum, Interval
from replayflow.pipeline.progress.intervals import (
    mean_interval,
    mean_of,
    share_interval,
    size_needed,
)

Floats = NDArray[np.float64]
Limits = Mapping[str, float]
"""`eval.limits`: the most that an episode's sum of each named number may average."""

_ROUNDING = 1e-6
"""Two returns within this share of their size are equal, as those of a run and its export are."""
_LARGEST_SUM = 1e100
"""A sum beyond this counts as infinite, since the cube in its interval would overflow."""


class Summary(BaseModel):
    """The means of some episodes. Each figure is None if no episode gave it."""

    episodes: int
    """The number of episodes."""
    return_mean: float | None
    """Their mean return."""
    return_std: float | None
    """The standard deviation of their returns."""
    length_mean: float | None
    """Their mean length, in steps."""
    success_rate: float | None
    """The share that ended in success, among those that reported an outcome."""
    failure_rate: float | None
    """The share of them that ended in failure."""
    timeout_rate: float | None
    """The share of them that ran out of time."""


class Score(Summary):
    """The summary of a fixed policy's episodes, with 95% intervals and the numbers in `info`."""

    return_ci: Interval | None = None
    """The 95% confidence interval of `return_mean`. It is None for a single episode, and in a score
    that an earlier release has stored."""
    success_rate_ci: Interval | None = None
    """The 95% confidence interval of `success_rate`."""
    info: dict[str, InfoSum] = {}
    """The episodes' sums of each number in `info`, by its name."""


def summarize(episodes: Sequence[Episode]) -> Summary:
    """Returns the means of `episodes`. Its rates are shares of those that reported an outcome.

    A simulator that has reported no failure may be one that reports only successes. Its silent
    episodes then count too, or every rate of success would be 1.
    """
    returns, outcomes = [episode.total_reward for episode in episodes], _outcomes(episodes)

    def share(outcome: Outcome) -> float | None:
        return outcomes.count(outcome) / len(outcomes) if outcomes else None

    return Summary(
        episodes=len(episodes),
        return_mean=mean_of(returns) if episodes else None,
        return_std=float(np.std(returns)) if episodes else None,
        length_mean=fmean(episode.length for episode in episodes) if episodes else None,
        success_rate=share(Outcome.SUCCESS),
        failure_rate=share(Outcome.FAILURE),
        timeout_rate=share(Outcome.TIMEOUT),
    )


def score_of(episodes: Sequence[Episode]) -> Score:
    """Returns the score of a policy that has played `episodes`."""
    outcomes = _outcomes(episodes)
    successes = outcomes.count(Outcome.SUCCESS)
    return Score(
        **dict(summarize(episodes)),
        return_ci=mean_interval(returns_of(episodes)),
        success_rate_ci=share_interval(successes, len(outcomes)) if outcomes else None,
        info={name: _info_sum(sums_of(episodes, name)) for name in info_names(episodes)},
    )


def returns_of(episodes: Sequence[Episode]) -> Floats:
    return np.array([episode.total_reward for episode in episodes])


def info_names(episodes: Sequence[Episode]) -> list[str]:
    """Returns the names of the numbers that any of `episodes` has summed, sorted."""
    return sorted({name for episode in episodes for name in episode.info_sums})


def sums_of(episodes: Sequence[Episode], name: str) -> Floats:
    """Returns each episode's sum of `info[name]`: 0 if it had none, and NaN if it is not finite."""
    sums = np.array([episode.info_sums.get(name, 0.0) for episode in episodes])
    return np.where(np.abs(sums) < _LARGEST_SUM, sums, np.nan)


def gains_over(episodes: Sequence[Episode], others: Sequence[Episode]) -> Floats:
    """Returns each episode's return, less that of another policy in the same episode."""
    ours, theirs = returns_of(episodes), returns_of(others)
    return np.where(np.isclose(ours, theirs, rtol=_ROUNDING, atol=0), 0, ours - theirs)


def difference_of(episodes: Sequence[Episode], others: Sequence[Episode]) -> Difference:
    """Compares a policy with another, which has played the same episodes as `others`."""
    gains = gains_over(episodes, others)
    interval = mean_interval(gains)
    low, high = interval or (-math.inf, math.inf)
    verdict: Literal["better", "worse", "unknown"] = (
        "better" if low > 0 else "worse" if high < 0 else "unknown"
    )
    needed = size_needed(gains) if interval and verdict == "unknown" else math.inf
    return Difference(
        difference=mean_of(gains),
        difference_ci=interval,
        wins=int((gains > 0).sum()),
        losses=int((gains < 0).sum()),
        verdict=verdict,
        episodes_needed=_rounded_up(max(needed, 2 * len(gains))) if needed < 1e15 else None,
    )


def broken_limits(info: Mapping[str, InfoSum], limits: Limits) -> dict[str, float]:
    """Returns by how much the sums in `info` exceed each limit that they break.

    A number that no step gave has summed to 0, and one that is not finite breaks its limit.
    """
    means = {name: info[name].mean if name in info else 0.0 for name in limits}
    excesses = {
        name: math.inf if mean is None else mean - limits[name] for name, mean in means.items()
    }
    return {name: excess for name, excess in excesses.items() if excess > 0}


def keeps_limits(score: Score | None, limits: Limits) -> bool | None:
    """Whether `score` keeps all `limits`, or None if there is no score or no limit."""
    return not broken_limits(score.info, limits) if score and limits else None


def merit(score: Score, limits: Limits) -> tuple[float, float]:
    """Returns the key by which scores are ranked, which is greatest for the best.

    Those that keep the limits come first, by their mean return. The others follow by their excess.
    """
    return -excess(
        score.info, limits
    ), -math.inf if score.return_mean is None else score.return_mean


def excess(info: Mapping[str, InfoSum], limits: Limits) -> float:
    """Returns by how much the sums in `info` exceed `limits` in all, each in units of its limit."""
    amounts = broken_limits(info, limits).items()
    return min(sum(amount / (abs(limits[name]) or 1) for name, amount in amounts), _LARGEST_SUM)


def _outcomes(episodes: Sequence[Episode]) -> list[Outcome | None]:
    """The outcomes over which rates are taken, as `summarize` describes them."""
    every = [episode.outcome for episode in episodes]
    reported = [outcome for outcome in every if outcome is not None]
    return every if reported and Outcome.FAILURE not in reported else [*reported]


def _info_sum(sums: Floats) -> InfoSum:
    is_finite, above = np.isfinite(sums).all(), int((sums > 0).sum())
    interval = mean_interval(sums) if is_finite else None
    if interval and sums.min() >= 0:  # A rare cost would otherwise seem as if it might be a gain.
        interval = max(interval[0], 0), interval[1]
    return InfoSum(
        mean=mean_of(sums) if is_finite else None,
        mean_ci=interval,
        share=above / len(sums),
        share_ci=share_interval(above, len(sums)),
    )


def _rounded_up(count: float) -> int:
    """`count` rounded up to two significant digits."""
    unit = int(10 ** max(math.floor(math.log10(count)) - 1, 0))
    return math.ceil(count / unit) * unit
