"""Compares two mean returns by Welch's t-test (Welch 1947), which holds for few episodes."""

import math
from collections.abc import Sequence

import numpy as np

from replayflow.pipeline.progress.scores import Summary


def difference_bounds(ours: Summary, theirs: Summary, confidence: float) -> tuple[float, float]:
    """Returns a lower and an upper bound on the true mean return of `ours` less that of `theirs`.

    Each bound holds with the given confidence. Both scores need two episodes or more.
    """
    from scipy.special import stdtrit  # SciPy is slow to load, and most commands do not need it.

    means = [score.return_mean or 0 for score in (ours, theirs)]
    # The means of equal returns differ in their last digits.
    gap = 0 if math.isclose(*means, rel_tol=1e-9) else means[0] - means[1]
    errors = [sample_std(score) / math.sqrt(score.episodes) for score in (ours, theirs)]
    if (error := math.hypot(*errors)) <= 1e-9 * abs(means[0]):
        return gap, gap
    degrees = 1 / sum(
        (own / error) ** 4 / (score.episodes - 1)
        for own, score in zip(errors, (ours, theirs), strict=True)
    )
    reach = error * float(stdtrit(degrees, confidence))
    return gap - reach, gap + reach


def sample_std(score: Summary) -> float:
    """Returns the returns' standard deviation with Bessel's correction, which a summary lacks."""
    return (score.return_std or 0) * math.sqrt(score.episodes / (score.episodes - 1))


def pooled(scores: Sequence[Summary]) -> Summary:
    """Returns one score for the episodes of all `scores`.

    Only the count and the return's mean and standard deviation are pooled. The rest is the last's.
    """
    counts = [score.episodes for score in scores]
    means = np.array([score.return_mean or 0 for score in scores])
    stds = np.array([score.return_std or 0 for score in scores])
    mean = np.average(means, weights=counts)
    std = np.sqrt(np.average(stds**2 + (means - mean) ** 2, weights=counts))
    together = {"episodes": sum(counts), "return_mean": float(mean), "return_std": float(std)}
    return scores[-1].model_copy(update=together)
