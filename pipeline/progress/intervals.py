"""95% confidence intervals for a mean and for a share, and the sample size that a difference needs.

`docs/benchmarks/choosing.md` has the intervals' measured coverage.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import ArrayLike

from replayflow.pipeline.progress.events import Interval

_UPPER_QUANTILE = 0.975
_Z = NormalDist().inv_cdf(_UPPER_QUANTILE)
_Z_OF_POWER = NormalDist().inv_cdf(0.8)
_SKEW_FACTOR = 2
_SHORTEST_SIDE = 0.94


def mean_of(sample: ArrayLike) -> float:
    """Returns the mean. That of equal values is their value, which rounding alone may miss."""
    values = np.asarray(sample, np.float64)
    return float(np.clip(fmean(values), values.min(), values.max()))


def mean_interval(sample: ArrayLike) -> Interval | None:
    """Returns a 95% interval for the true mean, or None for fewer than two values.

    It is Student's interval, shifted towards the sample's long tail by the Cornish-Fisher term of
    Johnson (1978). That term is doubled, since the samples whose means are furthest off are those
    that have missed the tail, and so understate their skewness. The other side hardly shrinks,
    since one outlier of a symmetric distribution looks like skewness too.
    """
    from scipy.special import stdtrit  # SciPy is slow to load, and most commands do not need it.

    values = np.asarray(sample, np.float64)
    if (count := len(values)) < 2:
        return None
    mean, std = mean_of(values), float(values.std(ddof=1))
    if not std or values.min() == values.max():
        return mean, mean
    cubes = float((((values - mean) / std) ** 3).sum())
    skewness = cubes * count / ((count - 1) * (count - 2)) if count > 2 else 0
    t = float(stdtrit(count - 1, _UPPER_QUANTILE))
    shift = _SKEW_FACTOR * skewness * (1 + 2 * t**2) / (6 * math.sqrt(count))
    below, above = (max(t + sign * shift, _SHORTEST_SIDE * t) for sign in (-1, 1))
    error = std / math.sqrt(count)
    return mean - below * error, mean + above * error


def mean_bounds(sample: ArrayLike) -> Interval:
    """Returns `mean_interval`, or all numbers if there are too few values for that."""
    return mean_interval(sample) or (-math.inf, math.inf)


def interval_over_runs(scores: Sequence[tuple[float, Interval | None]]) -> Interval | None:
    """Returns the interval for the mean of some runs' `scores`, each given with its own interval.

    For several runs it goes by the spread of their means, which holds the luck of their training
    as well as that of their episodes.
    """
    return scores[0][1] if len(scores) == 1 else mean_interval([mean for mean, _ in scores])


def share_interval(hits: int, count: int) -> Interval:
    """Returns Wilson's (1927) 95% interval for a probability, given `hits` in `count` tries."""
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = ((hits + _Z**2 / 2 + side) / (count + _Z**2) for side in (-reach, reach))
    return (low if hits else 0.0), (high if hits < count else 1.0)


def size_needed(sample: ArrayLike) -> float:
    """Returns the size at which a sample's interval would leave out 0 four times in five.

    That is on the assumption that the mean and the spread of `sample`, which has two values or
    more, are the true ones. It is infinite if the mean is 0.
    """
    values = np.asarray(sample, np.float64)
    mean = fmean(values)
    root = (_Z + _Z_OF_POWER) * float(values.std(ddof=1)) / mean if mean else math.inf
    return root * root
