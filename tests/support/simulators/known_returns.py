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


class Lottery(Dial):
    """One step, which pays the action's entry in `means`, and costs its entry in `costs`.

    Both have luck with a mean of 0 added: `weather`, which is the same for every action, and
    `luck`, which is skewed and is the action's own.
    """

    def __init__(self, means=(0, 1, 2, 3, 4), costs=(0, 0, 0, 0, 0), weather=0, luck=0):
        self.means, self.costs, self.weather, self.luck = means, costs, weather, luck

    def step(self, action):
        weather = self.weather * self.np_random.normal()
        luck, cost_luck = self.luck * (1 - self.np_random.exponential(size=(5, 2))[action])
        cost = self.costs[action] * (1 - cost_luck)
        reward = self.means[action] + weather + luck
        return np.zeros(1, np.float32), reward, True, False, {"cost": cost}


class Wandering(Stubborn):
    """Takes each of `actions` in turn, for `updates_each` updates, and then stays with the last."""

    def __init__(self, spec, actions=(0,), updates_each=10):
        super().__init__(spec)
        self.register_buffer("actions", torch.tensor(actions))
        self.updates_each = updates_each

    def forward(self, obs):
        place = ((self.updates - 1) // self.updates_each).clamp(0, len(self.actions) - 1).long()
        return (obs.parts["obs"][:, 0] * 0).long() + self.actions.index_select(0, place[None])


def always_0(obs):
    return 0


def always_2(obs):
    return 2


def always_4(obs):
    return 4
