"""An environment and an agent whose return is known in advance."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from replayflow import Agent


class Dial(gymnasium.Env):
    """One step, which pays the action's number, plus luck from both sources of randomness."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(5)

    def __init__(self, luck=0, database=""):
        assert "***" not in database, "The environment needs the real password."
        self.luck = luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        luck = self.luck * (self.np_random.random() + np.random.random())  # noqa: NPY002
        return np.zeros(1, np.float32), float(action) + luck, True, False, {}


class Stubborn(Agent):
    """Always takes `action`. Its one weight counts the updates that it has had."""

    def __init__(self, spec, action=0):
        super().__init__(spec)
        self.action = action
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, obs):
        return (obs.parts["obs"][:, 0] * 0 + self.action).long()

    def priorities(self, batch):
        return batch.reward.abs() + 1

    def learn(self, batch, weights):
        self.updates += 1
        return self.priorities(batch), {}
