"""Aggregates scores across tasks or seeds, with 95% intervals."""

from collections.abc import Sequence

import numpy as np
import scipy

_DRAWS = 10_000


def interquartile_mean(tasks: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The interquartile mean of all the tasks' scores, and the two ends of its interval.

    The interval comes from resampling each task's seeds (Agarwal et al. 2021). With three seeds, it
    is somewhat too narrow.
    """
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(scores, (_DRAWS, len(scores))) for scores in tasks])
    low, high = np.quantile(scipy.stats.trim_mean(drawn, 0.25, axis=1), [0.025, 0.975])
    return scipy.stats.trim_mean(np.hstack(tasks), 0.25), low, high


def paired_difference(
    first: Sequence[float], second: Sequence[float]
) -> tuple[float, float, float]:
    """The mean of `first` less `second`, pair by pair, and the two ends of Student's interval."""
    low, high = scipy.stats.ttest_rel(first, second).confidence_interval()
    return np.mean(first) - np.mean(second), low, high
