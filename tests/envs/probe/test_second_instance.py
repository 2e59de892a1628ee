"""The probe refuses instances that change one another's episodes, and no others."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from replayflow import validate_env
from replayflow.pipeline.envs.probe.second_instance import shared_state
from replayflow.pipeline.envs.probe.trace import BRIEF
from tests.support.instances import planned, started
from tests.support.simulators.basic import Counting, Noise, SharedClock


class HiddenClock(SharedClock):
    def step(self, action):
        return np.zeros(1, np.float32), *super().step(action)[1:]


class SharedGoal(Counting):
    def reset(self, **arguments):
        result = super().reset(**arguments)
        SharedGoal.goal = self.np_random.random()
        return result

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, SharedGoal.goal, *rest


class FreeClock(Counting):
    """No reset zeroes it."""

    now = 0.0

    def step(self, action):
        FreeClock.now += 0.01
        return np.float32([FreeClock.now]), *super().step(action)[1:]


def test_shared_state_is_refused_with_the_setting_that_mends_it():
    with pytest.raises(ValueError, match=r"(?s)share state.*env.exclusive=process"):
        validate_env(SharedClock)


@pytest.mark.parametrize(
    ("env", "finding"),
    [
        (SharedClock, "obs at step 1, which is 1.0 alone and 2.0 beside it"),
        (HiddenClock, "end of episode at step 11, which is False alone and True beside it"),
        (SharedGoal, "reward at step 2"),
        (FreeClock, "obs at step 2"),
    ],
)
def test_shared_state_is_found_wherever_it_shows(env, finding):
    assert finding in shared_state(started(env, num_envs=1), started(env, num_envs=1), BRIEF)


def test_shared_state_is_found_inside_a_vector_environment():
    with pytest.raises(ValueError, match=r"Return one instance and set env\.exclusive=process"):
        planned(lambda: SyncVectorEnv([SharedClock] * 2))


def test_one_instance_for_each_role_may_share_state_unless_the_roles_share_a_process():
    assert planned(SharedClock, {"collect.num_envs": 1}, local=False).config.env.exclusive is None
    with pytest.raises(ValueError, match=r"env\.exclusive=process"):
        planned(SharedClock, {"collect.num_envs": 1})


class Unseeded(Counting):
    rng = np.random.default_rng()

    def step(self, action):
        return np.float32([self.rng.integers(2)]), *super().step(action)[1:]


class SharedGenerators(Counting):
    observation_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            SharedGenerators.rng = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return self.observation_space.sample(), self.rng.random(), *super().step(action)[2:]


class TakingSides(Counting):
    games = 0

    def reset(self, *, seed=None, options=None):
        self.games += seed is not None
        return super().reset(seed=seed)

    def step(self, action):
        return np.float32([self.games % 2]), *super().step(action)[1:]


@pytest.mark.parametrize("env", [Noise, Unseeded, SharedGenerators, TakingSides])
def test_what_varies_by_itself_is_not_taken_for_shared_state(env):
    assert planned(env).config.collect.num_envs == 16
