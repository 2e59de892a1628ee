"""A simulator that goes wrong in the way that a test asks for."""

import os
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Faulty(gymnasium.Env):
    """Behaves for `after` steps, which is more than the check at a run's start takes."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault, after=100, message="the gearbox jammed"):
        self.fault, self.left, self.message = fault, after, message

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        obs, reward = self.np_random.uniform(-1, 1, 2).astype(np.float32), float(action)
        self.left -= 1
        if self.left < 0:
            obs, reward = self.go_wrong(obs, reward)
        return obs, reward, False, self.left % 10 == 0, {}

    def go_wrong(self, obs, reward):
        print(self.message, flush=True)
        match self.fault:
            case "raise":
                raise RuntimeError(self.message)
            case "exit":
                sys.exit(3)
            case "die":
                os._exit(3)
            case "hang":
                time.sleep(3600)
            case "nan obs":
                obs = obs * np.nan
            case "nan reward":
                reward = np.nan
        return obs, reward
