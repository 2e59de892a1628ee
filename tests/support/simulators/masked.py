"""Simulators that keep their masks where other libraries do."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation

from replayflow import FunctionEnv

FLAGS = spaces.Box(0, 1, (6,), np.float32)


class Unmasked(gymnasium.Env):
    """Two of six jobs are free. A free one pays 1, and a busy one costs 7."""

    observation_space, action_space = FLAGS, spaces.Discrete(6)

    def look(self):
        self.free = self.np_random.permutation(6) < 2
        return self.free.astype(np.float32), {}

    def pay(self, action):
        return 1.0 if self.free[action] else -7.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look()

    def step(self, action):
        reward, self.time = self.pay(action), self.time + 1
        obs, info = self.look()
        return obs, reward, self.time == 10, False, info


class Jobs(Unmasked):
    def action_masks(self):
        return self.free


class Masker(gymnasium.Wrapper):
    """Like sb3-contrib's ActionMasker, it has the method in its simulator's place."""

    def action_masks(self):
        return self.unwrapped.free.tolist()


class Keyed(Unmasked):
    """Has `form` of its mask under `key`, in `info` or in the observation beside `beside`."""

    def __init__(self, key="action_mask", beside="jobs", form=np.int8):
        self.key, self.beside, self.form = key, beside, form
        if beside is not None:
            shape = np.shape(form(np.arange(6) < 2))
            self.observation_space = spaces.Dict({beside: FLAGS, key: spaces.Box(0, 5, shape)})

    def look(self):
        obs, entry = super().look()[0], {self.key: self.form(self.free)}
        return (obs, entry) if self.beside is None else ({self.beside: obs, **entry}, {})


def flattened(**kwargs):
    return FlattenObservation(Keyed(**kwargs))


def in_one_process(num_envs, make=Jobs, mode="NextStep"):
    return SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def in_workers(num_envs, make=Jobs, mode="NextStep"):
    return AsyncVectorEnv([make] * num_envs, autoreset_mode=mode)


class BatchMasker(gymnasium.vector.VectorWrapper):
    def __init__(self, num_envs):
        super().__init__(in_one_process(num_envs, Unmasked))

    def action_masks(self):
        return np.stack(self.env.get_attr("free"))


def _deal(data, mask):
    data["free"][mask] = data["rng"].permuted(np.tile(np.arange(6) < 2, (mask.sum(), 1)), axis=1)
    return {"jobs": data["free"][mask], "action_mask": data["free"][mask]}, data


def _work(data, actions):
    rewards = np.where(data["free"][np.arange(len(actions)), actions], 1, -7)
    return _deal(data, actions >= 0)[0], rewards, actions < 0, data


functions = FunctionEnv(
    spaces.Dict(jobs=FLAGS, action_mask=FLAGS),
    spaces.Discrete(6),
    setup=lambda info: {"rng": info.rng, "free": np.zeros((info.num_envs, 6), bool)},
    reset=_deal,
    step=_work,
    max_episode_steps=10,
)


class Switches(Unmasked):
    """Its mask, in `form`, says which of four switches may be turned on."""

    observation_space, action_space = spaces.Box(0, 1, (4,), np.float32), spaces.MultiBinary(4)

    def __init__(self, form=lambda allowed, time: allowed, space=None):
        self.form, self.is_in_obs = form, space is not None
        if self.is_in_obs:
            self.observation_space = spaces.Dict(action_mask=space)

    def look(self):
        self.allowed = self.np_random.random(4) < 0.5
        entry = {"action_mask": self.form(self.allowed, self.time)}
        return (entry, {}) if self.is_in_obs else (self.allowed.astype(np.float32), entry)

    def pay(self, action):
        return float((action * self.allowed) @ [1, 1, -1, -1])
