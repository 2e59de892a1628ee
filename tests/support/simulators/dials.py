"""Simulators for sweeps, whose scores follow from their settings."""

import os

import numpy as np
from gymnasium import spaces

from tests.support.commands import ROOT
from tests.support.simulators.basic import Counting, Quiz

STUBBORN = f"{ROOT}/tests/support/simulators/known_returns.py:Stubborn"


class Dial(Counting):
    """Each episode is one step that earns `pay`."""

    def __init__(self, pay=0.0, fault=None):
        if fault == "refuses" or (pay and os.environ.get("DIAL_IS_AWAY")):
            raise ValueError("no such dial")
        if fault == "crashes":
            os._exit(7)
        super().__init__(length=1)
        self.pay, self.fault, self.steps = pay, fault, 0

    def step(self, action):
        self.steps += 1
        if (self.fault == "breaks" or os.environ.get("DIAL_IS_AWAY")) and self.steps > 100:
            raise RuntimeError("the dial broke")
        obs, _, *rest = super().step(action)
        return obs, self.pay, *rest


class Till(Dial):
    """Each episode earns its action, so the score of a `STUBBORN` agent is its argument."""

    action_space = spaces.Discrete(10)

    def step(self, action):
        obs, _, *rest = super().step(0)
        return obs, float(action), *rest


class Shaped(Quiz):
    """Shows -1 or 1, and saying which earns 1. The action 0 earns a `bonus` too."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, bonus=0.0):
        super().__init__()
        self.bonus = bonus

    def place(self):
        self.answer = int(self.np_random.integers(2))
        return np.float32([2 * self.answer - 1])

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus * (action == 0), *rest
