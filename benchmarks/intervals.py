"""Counts how often a score's confidence interval holds the true mean, beside Student's."""

import math
from functools import partial

import numpy as np
from scipy import stats

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from replayflow.pipeline.progress.intervals import mean_interval

SAMPLES = 10_000
DISTRIBUTIONS = {
    "Normal": (lambda rng, size: rng.normal(size=size), 0),
    "Exponential": (lambda rng, size: rng.exponential(size=size), 1),
    "Losses with a long tail: gamma of shape 0.5": (
        lambda rng, size: -rng.gamma(0.5, size=size),
        -0.5,
    ),
    "Lognormal": (lambda rng, size: rng.lognormal(size=size), math.exp(0.5)),
    "Differences of two lognormals": (
        lambda rng, size: rng.lognormal(size=size) - rng.lognormal(size=size),
        0,
    ),
}
"""How to draw returns from each distribution, and its true mean."""


def covered(name: str, episodes: int) -> Line:
    """In how many of the samples each kind of interval holds the true mean."""
    draw, truth = DISTRIBUTIONS[name]
    samples = draw(np.random.default_rng(1), (SAMPLES, episodes))
    reach = stats.t.ppf(0.975, episodes - 1) * stats.sem(samples, axis=1)
    return {
        "samples": SAMPLES,
        "ours": sum(low <= truth <= high for low, high in map(mean_interval, samples)),
        "student": int(np.sum(np.abs(samples.mean(axis=1) - truth) <= reach)),
    }


def main() -> None:
    journal = parser_for(__doc__).parse_args().journal
    for name in DISTRIBUTIONS:
        for episodes in (20, 100):
            journal.once(partial(covered, name, episodes), name=name, episodes=episodes)
    print_tables("intervals", journal)


if __name__ == "__main__":
    main()
