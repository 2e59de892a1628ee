"""The play-off and the sequential test, on entrants whose true means are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replayflow.pipeline.envs.steps import Episode
from replayflow.pipeline.roles.evaluate.confirming import is_beyond_doubt, reaches
from replayflow.pipeline.roles.evaluate.playoff import PlayOff

LENGTH = 10


class Field:
    """Entrants with true `means` and `costs`. Each episode has common luck, and their `own`."""

    def __init__(self, means, own=1.0, costs=None, seed=0):
        self.means, self.own, self.costs = means, own, costs or {}
        self.rng, self.played = np.random.default_rng(seed), dict.fromkeys(means, 0)

    def draw(self, names, count):
        common = self.rng.normal(0, 100, count)

        def episodes(name):
            returns = self.means[name] + common + self.rng.normal(0, self.own, count)
            costs = self.rng.exponential(self.costs.get(name, 0), count)
            pairs = zip(returns, costs, strict=True)
            return [Episode(total, LENGTH, None, {"cost": cost}) for total, cost in pairs]

        return [episodes(name) for name in names]

    def play(self, names, seeds):
        for name in names:
            self.played[name] += len(seeds)
        return self.draw(names, len(seeds))

    def race(self, budget_episodes, limits=None):
        earlier = dict(zip(self.means, self.draw(self.means, 20), strict=True))
        return PlayOff(earlier, limits or {}).run(self.play, range(1000), budget_episodes * LENGTH)


MEANS = {"a": 0, "b": 0.1, "c": 0.2, "d": 0.3, "e": 0.4, "f": 0.5}


def test_it_finds_the_best_far_more_often_than_the_earlier_episodes_do():
    alone, raced = (
        np.mean([Field(MEANS, seed=seed).race(budget)[0] == "f" for seed in range(60)])
        for budget in (0, 3000)
    )
    assert alone < 0.6 and raced > 0.85


def test_it_plays_more_where_there_is_more_noise():
    totals = []
    for own in (0.01, 0.3, 3):
        (field := Field(MEANS, own)).race(10**6)
        totals.append(sum(field.played.values()))
    assert totals[0] == 6 * 40 and totals[0] < totals[1] < totals[2] / 3


@given(st.integers(1, 8), st.integers(0, 1500), st.integers(0, 9))
def test_it_ranks_every_entrant_within_its_budget(count, budget, seed):
    field = Field(dict.fromkeys("abcdefgh"[:count], 0), seed=seed)
    assert sorted(field.race(budget)) == sorted(field.means)
    assert sum(field.played.values()) <= budget


def test_of_equals_the_first_wins_after_one_stage():
    field = Field(dict.fromkeys("cab", 1), own=0)
    assert field.race(10**6)[0] == "c" and set(field.played.values()) == {40}


def test_the_best_that_keeps_a_limit_wins_or_else_the_nearest():
    costs = {"a": 0, "b": 1, "c": 4, "d": 7, "e": 9, "f": 20}
    assert Field(MEANS, 0.01, costs).race(3000, {"cost": 5})[0] == "c"
    assert Field(MEANS, 0.01, costs | {"a": 8}).race(3000, {"cost": 0.1})[0] == "b"


def test_it_ends_with_what_it_has_when_time_runs_out():
    field = Field(MEANS, own=0.01)
    field.play = lambda names, seeds: field.draw(names, 0)
    assert field.race(3000) == list("fedcba")


def passes(test, *means, std=1.0, tries=400):
    """The share of tries in which these true margins pass `test`, and the mean of the episodes."""
    rng, played = np.random.default_rng(0), []

    def play(count):
        played.append(count)
        return rng.normal(np.array(means)[:, None], std, (len(means), count))

    return np.mean([test(play) for _ in range(tries)]), sum(played) / tries


def duel(play):
    return is_beyond_doubt(lambda count: play(count)[0], 20)


def target(play):
    return reaches(play(20), play)


@pytest.mark.parametrize(
    ("test", "means", "least", "most"),
    [
        (duel, [-0.2], 0, 0.01),
        (duel, [0], 0, 0.1),
        (duel, [0.4], 0.95, 1),
        (target, [-0.3], 0, 0.004),
        (target, [0], 0, 0.3),
        (target, [0.5], 0.95, 1),
        (target, [2, -0.3], 0, 0.004),
        (target, [2, 2], 1, 1),
    ],
)
def test_luck_seldom_clears_a_bar(test, means, least, most):
    assert least <= passes(test, *means)[0] <= most


def test_unlucky_common_episodes_do_not_bar_a_target_for_good():
    """Weights succeed 74 times in 100, but in only 12 of the 20 common episodes."""
    rng, earlier = np.random.default_rng(0), np.array([[1] * 12 + [0] * 8]) - 0.7

    def play(count):
        return (rng.random((1, count)) < 0.74) - 0.7

    assert np.mean([reaches(earlier, play) for _ in range(100)]) > 0.3


def test_more_episodes_are_played_only_in_doubt():
    assert [passes(duel, mean)[1] for mean in (-5, 5)] == [20, 20]
    assert [passes(target, mean)[1] for mean in (-5, 5)] == [20, 40]
    assert passes(target, 0, std=0) == (1, 40)
    assert 50 < passes(target, 0.2)[1] <= 100 < passes(duel, 0.1)[1] <= 160
