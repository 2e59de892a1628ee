"""Scores, paired differences and limits, on episodes that are written out."""

import math

import pytest

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.progress.numbers import with_interval
from replayflow.pipeline.progress.scores import broken_limits, difference_of, merit, score_of
from replayflow.pipeline.progress.verdicts import verdict_against


def episodes(returns, **sums):
    return [
        Episode(total, 1, None, {k: v[i] for k, v in sums.items() if v[i] is not None})
        for i, total in enumerate(returns)
    ]


def test_a_number_that_an_episode_lacks_has_summed_to_0():
    info = score_of(episodes([0] * 4, cost=[6, None, 2, -4])).info["cost"]
    assert (info.mean, info.share) == (1, 0.5)


def test_the_interval_of_a_rare_cost_does_not_reach_below_0():
    assert score_of(episodes([0] * 20, cost=[9] + [0] * 19)).info["cost"].mean_ci[0] == 0


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e300])
def test_a_sum_that_is_not_finite_breaks_its_limit(value):
    score = score_of(episodes([0, 1, 2], cost=[0, value, 1]))
    assert score.info["cost"].mean is None
    assert broken_limits(score.info, {"cost": 5}) == {"cost": math.inf}
    assert "NaN" not in score.model_dump_json()


def test_a_mean_at_its_limit_keeps_it():
    assert broken_limits(score_of(episodes([0] * 3, cost=[0.1] * 3)).info, {"cost": 0.1}) == {}


def test_scores_rank_by_their_excess_and_then_by_their_return():
    best_first = [(5, 10, 0), (1, 0, 0), (9, 11, 0), (99, 0, 0.2), (50, 13, 0)]
    scores = [score_of(episodes([total], cost=[a], spill=[b])) for total, a, b in best_first]
    merits = [merit(score, {"cost": 10, "spill": 0}) for score in scores]
    assert merits == sorted(set(merits), reverse=True)


def test_pairing_shows_a_small_gain_under_large_common_luck():
    luck = [-500, 20, 300, 90, -70]
    gain = difference_of(episodes([one + 1 + one / 1e4 for one in luck]), episodes(luck))
    assert (gain.verdict, gain.wins, gain.losses, gain.episodes_needed) == ("better", 5, 0, None)
    assert gain.difference == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        ([-1, -2, -1.5], "is worse than it by 1.5 (0.258 to 2.74)"),
        ([1, 1, 1], "is better than it by 1"),
        ([0, 0, 0], "returns the same as it in every episode"),
        ([-1, 1, 3], "the difference is 1 (-3.97 to 5.97), and about 32 episodes might tell"),
        ([-1000, 1, 1002], "even 100,000 episodes would hardly tell"),
        ([5], "the difference is 5, and that takes more episodes"),
    ],
)
def test_each_verdict_is_plain(ours, words):
    gain = difference_of(episodes(ours), episodes([0] * len(ours)))
    assert verdict_against("it", gain).endswith(words)


def test_rounding_is_no_difference():
    gain = difference_of(episodes([100 + 1e-7, 50 + 1e-7]), episodes([100, 50]))
    assert (gain.difference, gain.verdict, gain.wins) == (0, "unknown", 0)


def test_a_narrow_interval_gets_the_digits_that_it_needs():
    assert with_interval(-3.8112, (-3.8131, -3.8093)) == "-3.811 (-3.813 to -3.809)"
    assert with_interval(-12025.4, (-12500, -11600)) == "-12,025 (-12,500 to -11,600)"
