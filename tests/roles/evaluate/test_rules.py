"""The user's own functions and classes as policies."""

import functools
from contextlib import closing

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from replayflow.pipeline.config.objects import reference_to
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.evaluate.rules import Rule
from tests.support.instances import planned
from tests.support.simulators.basic import Counting, Masked, Sampled


class Paying(Counting):
    """Pays the action, in episodes of 2 to 5 steps. Its info has the step that comes next."""

    action_space = spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        obs, _ = super().reset(seed=seed)
        self.length = int(self.np_random.integers(2, 6))
        return obs, {"next": 1, "length": self.length}

    def step(self, action):
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, float(action[0]), terminated, truncated, {"next": self.count + 1}


def vector():
    return SyncVectorEnv([Paying] * 4)


def played(rule, env=Paying, episodes=10):
    with closing(Player(planned(env), 4)) as player:
        (controller := Rule(reference_to(rule))).try_out(player)
        return player.play(controller, range(episodes))


class Counter:
    def reset(self):
        self.steps = 0

    def __call__(self, obs):
        self.steps += 1
        return self.steps


class Acting:
    reset, act = Counter.reset, Counter.__call__


BUFFER = np.zeros(1)


def refilling(obs):
    BUFFER[:] = obs + 1
    return BUFFER


@pytest.mark.parametrize("env", [Paying, vector])
@pytest.mark.parametrize(
    "rule",
    [
        lambda obs: obs + 1,
        lambda obs: [obs[0] + 1],
        lambda obs, info: info["next"],
        functools.partial(lambda obs, more: obs + more, more=1),
        refilling,
        Counter,
        Counter(),
        Acting,
        Acting().act,
    ],
)
def test_each_form_of_rule_plays_each_episode_on_its_own(env, rule):
    episodes = played(rule, env)
    assert len({one.length for one in episodes}) > 1
    assert all(one.total_reward == one.length * (one.length + 1) / 2 for one in episodes)


def test_a_rule_sees_what_the_simulator_gives():
    def within_the_space(obs):
        assert obs in Sampled().observation_space
        return [1, 0]

    def first_legal(obs, info):
        return 10 + np.flatnonzero(info["action_mask"])[-1]

    assert len(played(within_the_space, Sampled)) == 10
    assert played(first_legal, Masked)[0].total_reward == 3


def test_a_function_with_a_state_is_refused_but_a_random_one_is_not():
    seen, rng = [], np.random.default_rng(0)

    def integrating(obs):
        seen.append(obs[0])
        return sum(seen)

    def remembering_the_start(obs, info):
        seen[:] = seen if obs[0] else [info["length"]]
        return seen[0]

    for rule in (integrating, remembering_the_start):
        with pytest.raises(ValueError, match=r"keep a state.*Make it a class"):
            played(rule)
    assert len(played(lambda obs: rng.random())) == len(played(lambda obs: np.random.random()))  # noqa: NPY002


@pytest.mark.parametrize(
    ("env", "rule", "words"),
    [
        (Paying, lambda obs: None, r"is None; expected numbers of shape \(1,\)"),
        (Paying, lambda obs: [1, 2], r"is \[1, 2\]; expected numbers"),
        (Paying, lambda obs: np.nan, "is NaN"),
        (Paying, lambda obs: obs[9], r"failed: IndexError.*test_rules\.py"),
        (Paying, lambda: 0, "failed: TypeError"),
        (Paying, object, "is no policy"),
        (Counting, lambda obs: 0.5, "is 0.5; expected int64"),
        (Counting, lambda obs: 2, "is 2; expected a choice from 0 to 1"),
    ],
)
def test_what_is_no_action_is_refused(env, rule, words):
    with pytest.raises(ValueError, match=words):
        played(rule, env)
