"""The probe refuses a wrapper that learns, and no other."""

import random
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from replayflow import validate_env
from replayflow.pipeline.config import changed
from replayflow.pipeline.prepare.plan import check_again
from tests.support.instances import planned
from tests.support.simulators.basic import Counting, Masked, Noise, Sampled


class Centred(gymnasium.ObservationWrapper):
    total, count = 0.0, 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


class CentredLate(Centred):
    def observation(self, obs):
        centred = super().observation(obs)
        return centred if self.count > 200 else obs


class CentredLater(Centred):
    def observation(self, obs):
        centred = super().observation(obs)
        return centred if self.count > 1000 else obs


class Smoothed(gymnasium.RewardWrapper):
    """Its mean forgets within a few steps."""

    mean = 0.0

    def reward(self, reward):
        self.mean += 0.3 * (reward - self.mean)
        return reward - self.mean


class ScaledByLargest(gymnasium.RewardWrapper):
    largest = 1.0

    def reward(self, reward):
        self.largest = max(self.largest, reward)
        return reward / self.largest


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
        (lambda: Centred(Masked()), "Centred.*obs at the reset was .* at first and .* later"),
        (lambda: Smoothed(Counting(20)), "Smoothed changes rewards"),
        (lambda: ScaledByLargest(Counting(20)), "ScaledByLargest changes rewards"),
        (lambda: wrappers.DiscretizeAction(with_bonus(Sampled()), 3), "changes rewards"),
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


@pytest.mark.filterwarnings("ignore:.*outside the bounds")
def test_the_thorough_check_finds_a_wrapper_that_begins_to_learn_later():
    with pytest.raises(ValueError, match="CentredLater changes observations"):
        validate_env(lambda: CentredLater(Counting()))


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


class Charging(gymnasium.Wrapper):
    """Keeps its count in the simulator, whose reset clears it."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.unwrapped.count += 0.5
        return obs, reward - self.unwrapped.count, *rest


def timed(env):
    began = time.perf_counter()
    return wrappers.TransformReward(env, lambda reward: reward + time.perf_counter() - began)


def dropping(env):
    rng = random.SystemRandom()
    return wrappers.TransformReward(env, lambda reward: reward * (rng.random() > 0.1))


@pytest.mark.parametrize(
    "wrapper",
    [
        Biased,
        lambda e: Biased(e, np.random.default_rng(1)),
        lambda e: Biased(e, random.Random(1)),
        Peeking,
        Charging,
        timed,
        dropping,
        frozen,
        noisy,
        wrappers.RecordEpisodeStatistics,
        lambda e: wrappers.FrameStackObservation(e, 3),
    ],
)
def test_a_wrapper_that_learns_nothing_passes(wrapper):
    assert planned(Noise, {"env.wrappers": [wrapper]}).config.env.wrappers


class Ageing(Counting):
    age = 0

    def step(self, action):
        self.age += 1
        obs, _, *rest = super().step(action)
        return obs, self.age, *rest


def test_a_wrapper_is_not_blamed_for_its_simulators_own_history():
    assert planned(Ageing, {"env.wrappers": [Biased, noisy]}).config.env.wrappers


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
