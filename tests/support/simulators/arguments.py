"""Simulators whose return shows which arguments they were given. An episode has 10 steps."""

import gymnasium
import numpy as np
from gymnasium import spaces

from replayflow import FunctionEnv


class Paying(gymnasium.Env):
    observation_space, action_space = spaces.Box(-1, 1, (1,), np.float32), spaces.Discrete(2)
    pay = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._look(), {}

    def step(self, action):
        self.t += 1
        return self._look(), float(self.pay), self.t == 10, False, {}

    def _look(self):
        return np.float32([2 * self.np_random.integers(2) - 1])


class Pops(Paying):
    def __init__(self, config=None):
        self.pay = (config or {}).pop("price", 1)


class Nested(Paying):
    def __init__(self, config=None):
        config = {"price": 1, "lots": 1} | (config or {})
        self.pay = config["price"] * config["lots"]


class Capped(Paying):
    def __init__(self, cap=1, **_):
        self.pay = 5 if cap is None else cap


class Scaled(gymnasium.RewardWrapper, gymnasium.utils.RecordConstructorArgs):
    """Uses up the list that it is given."""

    def __init__(self, env, factors):
        gymnasium.utils.RecordConstructorArgs.__init__(self, factors=factors)
        super().__init__(env)
        self.factor = factors.pop() if factors else 1

    def reward(self, reward):
        return reward * self.factor


POPPING_FUNCTIONS = FunctionEnv(
    Paying.observation_space,
    Paying.action_space,
    setup=lambda info: np.full(info.num_envs, info.kwargs["config"].pop("price", 1.0)),
    reset=lambda prices, mask: (np.zeros((mask.sum(), 1)), prices),
    step=lambda prices, _: (np.zeros((len(prices), 1)), prices, prices < 0, prices),
    max_episode_steps=10,
)
