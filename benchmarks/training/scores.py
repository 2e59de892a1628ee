"""Scores across tasks, with intervals from resampling each task's seeds (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import trim_mean

_DRAWS = 10_000


def _resampled(values: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """(1 + draws, seeds). The first row is the values themselves."""
    return np.vstack([values, rng.choice(values, (_DRAWS, len(values)))])


def _with_interval(draws: np.ndarray, form: Callable[[float], float] = float) -> str:
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    return f"{form(draws[0]):.2f} ({form(low):.2f} to {form(high):.2f})"


def interquartile_mean(tasks: Sequence[Sequence[float]]) -> str:
    """Of every task's scores together, with a 95% interval."""
    rng = np.random.default_rng(0)
    pooled = np.hstack([_resampled(scores, rng) for scores in tasks])
    return _with_interval(trim_mean(pooled, 0.25, axis=1))


def ratio(tasks: Sequence[tuple[Sequence[float], Sequence[float]]]) -> str:
    """Each task's first values over its second, in geometric means, with a 95% interval."""
    rng = np.random.default_rng(0)
    logs = [[_resampled(np.log(side), rng).mean(axis=1) for side in pair] for pair in tasks]
    return _with_interval(np.mean([first - second for first, second in logs], axis=0), np.exp)
