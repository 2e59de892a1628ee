"""Aggregates scores across tasks, with 95% intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

_DRAWS = 10_000


def interquartile_mean(tasks: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The interquartile mean of all the tasks' scores, and the two ends of its interval.

    The interval comes from resampling each task's seeds (Agarwal et al. 2021). With three seeds, it
    is somewhat too narrow.
    """
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(scores, (_DRAWS, len(scores))) for scores in tasks])
    low, high = np.quantile(stats.trim_mean(drawn, 0.25, axis=1), [0.025, 0.975])
    return stats.trim_mean(np.hstack(tasks), 0.25), low, high


def ratio(tasks: Sequence[tuple[Sequence[float], Sequence[float]]]) -> tuple[float, float, float]:
    """The ratio of each task's first values to its second, and the two ends of its interval.

    Values and tasks are both averaged by the geometric mean. The interval is Welch's, on the
    logarithms, since resampling five seeds would find effects in noise.
    """
    centre = np.mean([np.log(first).mean() - np.log(second).mean() for first, second in tasks])
    sides = [np.log(side) for pair in tasks for side in pair]
    variances = np.array([side.var(ddof=1) / len(side) for side in sides]) / len(tasks) ** 2
    margin = 0.0
    if total := variances.sum():
        freedom = total**2 / np.sum(variances**2 / [len(side) - 1 for side in sides])
        margin = stats.t.ppf(0.975, freedom) * np.sqrt(total)
    return np.exp(centre), np.exp(centre - margin), np.exp(centre + margin)


def with_interval(estimate: tuple[float, float, float]) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*estimate)
