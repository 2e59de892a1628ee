"""Flip one bit at a time until a string equals a goal (Andrychowicz et al. 2017, section 3.1).

    replayflow train examples/bit_flipping.py:BitFlipping

Random play all but never meets one goal in a million, so without hindsight nothing is learned.
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlipping(gymnasium.Env):
    """A goal environment. Each step costs 1 until the string equals the goal."""

    def __init__(self, bits=20):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)
        self.bits = bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.string, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.string[action] ^= 1
        self.steps += 1
        solved = self.compute_terminated(self.string, self.goal, {})
        reward = self.compute_reward(self.string, self.goal, {})
        return self.observe(), reward, solved, self.steps >= self.bits, {"is_success": solved}

    # Hindsight calls these two. With axis=-1 they take a whole batch of steps, which is quicker
    # than one step at a time.
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def observe(self):
        string = self.string.copy()
        return {"observation": string, "achieved_goal": string, "desired_goal": self.goal}
