"""The probe refuses a wrapper that learns, and no other."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from replayflow.pipeline.config import changed
from replayflow.pipeline.prepare.plan import check_again
from tests.support.instances import planned
from tests.support.simulators.basic import Counting, Noise


class Centred(gymnasium.ObservationWrapper):
    total, count = 0.0, 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


class CentredLate(Centred):
    def observation(self, obs):
        centred = super().observation(obs)
        return centred if self.count > 200 else obs


class Unrepeatable(Counting):
    def step(self, action):
        return np.float32([random.SystemRandom().random()]), *super().step(action)[1:]


def with_bonus(env):
    visits = {"count": 0}

    def bonus(reward):
        visits["count"] += 1
        return reward + 1 / visits["count"]

    return wrappers.TransformReward(env, bonus)


def normalized():
    return wrappers.NormalizeObservation(Counting())


@pytest.mark.parametrize(
    ("env", "remedy"),
    [
        (normalized, "env.normalize_obs"),
        (lambda: wrappers.NormalizeReward(Counting()), "agent.clip_rewards"),
        (lambda: wrappers.FlattenObservation(Centred(Noise())), "Centred.*env.normalize_obs"),
        (lambda: CentredLate(Counting()), "CentredLate"),
        (lambda: Centred(Unrepeatable()), "Centred"),
        (lambda: with_bonus(Counting()), "changes rewards"),
        (lambda: SyncVectorEnv([lambda: Centred(Counting())]), "env.normalize_obs"),
        (lambda: AsyncVectorEnv([normalized]), "env.normalize_obs"),
        (lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Noise])), "normalize_obs"),
    ],
)
def test_a_wrapper_that_learns_is_refused_with_the_setting_to_use(env, remedy):
    with pytest.raises(ValueError, match=remedy):
        planned(env)
    planned(env, {"env.check": False})


def frozen(env):
    env = wrappers.NormalizeObservation(env)
    env.update_running_mean = False
    return env


def noisy(env):
    rng = np.random.default_rng()
    return wrappers.TransformReward(env, lambda reward: reward + rng.normal())


class Biased(gymnasium.ObservationWrapper):
    """Draws a bias for each episode."""

    def __init__(self, env, rng=None):
        super().__init__(env)
        self.rng = rng

    def reset(self, **arguments):
        self.bias = (self.rng or np.random.default_rng()).random()
        return super().reset(**arguments)

    def observation(self, obs):
        return obs * self.bias


class Peeking(gymnasium.Wrapper):
    """Goes by the simulator's own state, which a recording does not move."""

    def reset(self, **arguments):
        result = super().reset(**arguments)
        while self.unwrapped.count != 1:
            self.env.step(0)
        return result


@pytest.mark.parametrize(
    "wrapper",
    [
        Biased,
        lambda e: Biased(e, np.random.default_rng(1)),
        lambda e: Biased(e, random.Random(1)),
        Peeking,
        frozen,
        noisy,
        wrappers.RecordEpisodeStatistics,
        lambda e: wrappers.FrameStackObservation(e, 3),
    ],
)
def test_a_wrapper_that_learns_nothing_passes(wrapper):
    assert planned(Noise, {"env.wrappers": [wrapper]}).config.env.wrappers


def test_the_environment_for_evaluations_is_checked_too():
    def make(centred=False):
        return Centred(Counting()) if centred else Counting()

    with pytest.raises(ValueError, match=r"eval\.env_kwargs: Centred"):
        planned(make, {"eval.env_kwargs.centred": True})


def test_a_stored_run_is_checked_again_only_if_its_environment_changes():
    record = planned(normalized, {"env.check": False})
    record = record.model_copy(update={"config": changed(record.config, {"env.check": True})})
    check_again(record, changed(record.config, {"learn.lr": 0.1}))
    for change in ({"env.max_episode_steps": 2}, {"collect.num_envs": 2}):
        with pytest.raises(ValueError, match="changes observations"):
            check_again(record, changed(record.config, change))
