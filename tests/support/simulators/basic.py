"""Small environments that tests name as `basic.py:NAME`."""

import fcntl
import json
import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counting(gymnasium.Env):
    """Observes 0, 1, 2, ... and earns 1, 2, 4, ..., for `length` steps."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=False, last_info=None):
        self.length, self.terminates, self.last_info = length, terminates, last_info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        ended = self.count == self.length
        obs, reward = np.array([self.count], np.float32), 2.0 ** (self.count - 1)
        info = dict(self.last_info) if ended else {}
        return obs, reward, ended and self.terminates, ended and not self.terminates, info


class Noise(Counting):
    """Observes one draw from each source of randomness that a simulator might use."""

    observation_space = spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        return self._draw(), *super().step(action)[1:]

    def _draw(self):
        return np.array([self.np_random.random(), np.random.random()], np.float32)  # noqa: NPY002


class TorchThreads(Counting):
    """Observes how many threads torch has in the process that steps it."""

    def step(self, action):
        import torch

        return np.array([torch.get_num_threads()], np.float32), *super().step(action)[1:]


class Masked(Counting):
    """Three actions. The one that would pay best is forbidden, and taking it is an error."""

    action_space = spaces.Discrete(3, start=10)
    MASK = np.array([1, 0, 1], np.int8)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": self.MASK}

    def step(self, action):
        assert action in (10, 12), f"took the action {action}"
        obs, _, terminated, truncated, _ = super().step(action)
        return obs, float(action == 12), terminated, truncated, {"action_mask": self.MASK}


class Sampled(Counting):
    """Observes samples of every kind of space, and checks its continuous actions."""

    action_space = spaces.Box(np.float32([0, -3]), np.float32([10, 1]))

    def __init__(self):
        super().__init__(length=5)
        self.observation_space = spaces.Dict(
            inner=spaces.Dict(scalar=spaces.Box(-5, 5, ()), choice=spaces.Discrete(3, start=-1)),
            pair=spaces.Tuple([spaces.MultiBinary([2, 2]), spaces.Box(-9, 9, (2,), np.float64)]),
            dials=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, 5], [-1, 0]]),
            aux=spaces.Box(-9, 9, (3,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        return self.observation_space.sample(), *super().step(action)[1:]


class Breaking(Counting):
    """Raises after some steps."""

    def __init__(self, message="the simulator broke", after=50):
        super().__init__()
        self.message, self.left = message, after

    def step(self, action):
        self.left -= 1
        if self.left < 0:
            raise RuntimeError(self.message)
        return super().step(action)


class SharedClock(Counting):
    """All instances of a process count on one clock. 20 steps earn 1 each."""

    now = 0

    def reset(self, *, seed=None, options=None):
        SharedClock.now = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        SharedClock.now += 1
        return np.float32([SharedClock.now]), 1.0, SharedClock.now >= 20, False, {}


class Licensed(Counting):
    """Holds a lock on a file for as long as its process lives."""

    def __init__(self, file):
        super().__init__()
        fcntl.flock(os.open(file, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)


class Levers(Counting):
    """Ten pulls of one of two levers. `pays` may be the name of a file that holds it."""

    def __init__(self, pays=(5, 0)):
        super().__init__(length=10)
        self.pays = json.loads(Path(pays).read_text()) if isinstance(pays, str) else pays

    def step(self, action):
        _, _, _, ended, info = super().step(action)
        return np.zeros(1, np.float32), self.pays[action], ended, False, info


class Quiz(Counting):
    """Each of its ten steps shows a new `place()`, which sets the `answer` that earns 1."""

    def __init__(self):
        super().__init__(length=10)

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.place(), {}

    def step(self, action):
        reward = float(action == self.answer)
        return self.place(), reward, *super().step(action)[2:]


class Pairs(Quiz):
    """Two things lie side by side, or one above the other, anywhere. Saying which earns 1."""

    def __init__(self, planes_first=False):
        super().__init__()
        self.axes = (2, 0, 1) if planes_first else (0, 1, 2)
        self.observation_space = spaces.MultiBinary(self.place().shape)

    def place(self):
        grid = np.zeros((18, 20, 2), np.int8)
        row, column, self.answer = self.np_random.integers([17, 19, 2])
        grid[row, column, 0] = grid[row + self.answer, column + 1 - self.answer, 1] = 1
        return grid.transpose(self.axes)


class Billing(Counting):
    """Its reset has a cost too, which belongs to no step."""

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"cost": 100.0, "setup": 1.0}

    def step(self, action):
        *rest, _ = super().step(action)
        late = {"late": True} if self.count == self.length else {}
        return *rest, {"cost": self.count / 2, "grid": {"peak": 2}, "name": "text", **late}
