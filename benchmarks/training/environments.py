"""Environments that the benchmarks name as `benchmarks.training.environments:NAME`."""

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward

from examples.tank import Tank


def in_other_units(
    env_id: str, obs_factor: float = 1, obs_shift: float = 0, reward_factor: float = 1
) -> gymnasium.Env:
    """A Gymnasium environment whose observations and rewards are rescaled."""
    env = TransformReward(gymnasium.make(env_id), lambda reward: reward * reward_factor)
    space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return TransformObservation(env, lambda obs: np.float32(obs * obs_factor + obs_shift), space)


def minatar(game: str) -> gymnasium.Env:
    """A MinAtar game, with its minimal set of actions and with sticky actions."""
    from minatar.gym import register_envs

    if f"MinAtar/{game}-v1" not in gymnasium.registry:
        register_envs()
    return gymnasium.make(f"MinAtar/{game}-v1")


class Warehouse(gymnasium.Env):
    """An inventory task in raw units, with stock in the hundreds and cash in the millions.

    A day's reward is its profit.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(0, 400, (1,))
    DAYS, PRICE, COST, HOLDING = 60, 1500, 1000, 100

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._day, self._stock, self._cash = 0, self.np_random.uniform(0, 300), 5e6
        return np.float32([self._stock, self._cash]), {}

    def step(self, action):
        sold = min(self._stock, self.np_random.gamma(10, 10))
        left, ordered = self._stock - sold, float(action[0])
        profit = self.PRICE * sold - self.COST * ordered - self.HOLDING * left
        self._day, self._stock, self._cash = self._day + 1, left + ordered, self._cash + profit
        return np.float32([self._stock, self._cash]), profit, False, self._day == self.DAYS, {}


class DriftingTank(Tank):
    """The example's tank, whose thermometer reads 2 degrees too high after `sound_steps`.

    Nothing in an observation shows the change, so the rows from before it contradict the rest.
    """

    def __init__(self, sound_steps: int) -> None:
        super().__init__()
        self._steps_left = sound_steps

    def step(self, action):
        self._steps_left -= 1
        return super().step(action)

    def observe(self):
        return super().observe() + np.float32([2 * (self._steps_left <= 0), 0, 0, 0])
