"""The confidence intervals, on distributions whose true means are known."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from replayflow.pipeline.progress.intervals import (
    interval_over_runs,
    mean_interval,
    mean_of,
    share_interval,
    size_needed,
)

DISTRIBUTIONS = {
    "normal": (lambda rng, size: rng.normal(size=size), 0),
    "exponential": (lambda rng, size: rng.exponential(size=size), 1),
    "losses with a long tail": (lambda rng, size: -rng.gamma(0.5, size=size), -0.5),
    "lognormal": (lambda rng, size: rng.lognormal(size=size), math.exp(0.5)),
    "differences of two lognormals": (
        lambda rng, size: rng.lognormal(size=size) - rng.lognormal(size=size),
        0,
    ),
}


def coverage(interval, samples, truth):
    return np.mean([low <= truth <= high for low, high in map(interval, samples)])


@pytest.mark.parametrize("episodes", [20, 100])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_an_interval_covers_the_true_mean_93_to_97_times_in_100(name, episodes):
    draw, truth = DISTRIBUTIONS[name]
    samples = draw(np.random.default_rng(1), (10_000, episodes))
    assert 0.93 <= coverage(mean_interval, samples, truth) <= 0.97


def test_students_interval_alone_would_not():
    samples = np.random.default_rng(1).lognormal(size=(1000, 20))
    reach = stats.t.ppf(0.975, 19) * stats.sem(samples, axis=1)
    assert np.mean(np.abs(samples.mean(axis=1) - math.exp(0.5)) <= reach) < 0.9


def test_a_symmetric_sample_gets_students_interval():
    reach = 4.302653 / math.sqrt(3)
    assert mean_interval([1, 2, 3]) == pytest.approx((2 - reach, 2 + reach))


def test_one_value_has_no_interval_and_equal_ones_have_their_own():
    assert mean_interval([3]) is None
    assert mean_interval([0.1] * 3) == (0.1, 0.1) and mean_of([0.1] * 3) == 0.1


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=50), st.sampled_from([-1e9, 1e-9]))
def test_an_interval_holds_the_mean_and_follows_the_units(values, unit):
    low, high = mean_interval(values)
    assert low <= mean_of(values) <= high
    scaled = sorted(end / unit for end in mean_interval(np.array(values) * unit))
    assert scaled == pytest.approx([low, high], abs=1e-6)


@given(st.integers(1, 500), st.floats(0, 1))
def test_a_share_gets_wilsons_interval(count, share):
    hits = round(share * count)
    expected = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert share_interval(hits, count) == pytest.approx(tuple(expected))


def test_the_size_that_is_said_to_be_needed_shows_the_difference_four_times_in_five():
    size = round(size_needed([-0.5, 1.0]))
    samples = np.random.default_rng(0).normal(0.25, 1.5 / math.sqrt(2), (2000, size))
    assert np.mean([mean_interval(sample)[0] > 0 for sample in samples]) == pytest.approx(0.8, 0.05)
    assert size_needed([-1, 1]) == math.inf


def test_several_runs_are_judged_by_the_spread_of_their_means():
    assert interval_over_runs([(2, (1, 4))]) == (1, 4)
    assert interval_over_runs([(mean, (0, 9)) for mean in (1, 2, 3)]) == mean_interval([1, 2, 3])
    assert interval_over_runs([]) is None
