"""Goal environments whose rows can be worked out on paper."""

import gymnasium
import numpy as np
from gymnasium import spaces

from replayflow import ExternalEnv, FunctionEnv

KEYS = ("observation", "achieved_goal", "desired_goal")
SPACE = spaces.Dict({key: spaces.Box(0, 99, (1,)) for key in KEYS})


def observed(time, place, goal):
    return dict(zip(KEYS, np.float32([[time], [place], [goal]]), strict=True))


def at_goal(achieved_goal, desired_goal, info):
    return (achieved_goal == desired_goal).all(axis=-1)


def prize(achieved_goal, desired_goal, info):
    """The reward at the goal. It takes one step, and no batch."""
    return info["prize"] * bool(achieved_goal == desired_goal)


class Walk(gymnasium.Env):
    """Visits `places`, and observes the time. At the goal, step t earns 2^t; each costs `toll`."""

    observation_space, action_space = SPACE, spaces.Discrete(2)
    compute_reward = staticmethod(prize)

    def __init__(self, places=(1, 2, 3), goal=9, terminates=False, toll=0, last_info=None):
        self.places, self.goal, self.terminates, self.toll = places, goal, terminates, toll
        self.last_info, self.info = last_info or {}, {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.info.clear()
        return observed(0, 0, self.goal), {}

    def step(self, action):
        self.info["prize"] = 2**self.time  # One dict serves every step.
        self.time += 1
        obs, ended = observed(self.time, self.places[self.time - 1], self.goal), self.is_over()
        self.info |= self.last_info if ended else {}
        reward = prize(obs["achieved_goal"], obs["desired_goal"], self.info) - self.toll
        return obs, reward, ended and self.terminates, ended and not self.terminates, self.info

    def is_over(self):
        return self.time == len(self.places)


class EndingWalk(Walk):
    compute_terminated = staticmethod(at_goal)


class Ruleless(Walk):
    compute_reward = None


def in_processes(num_envs):
    return gymnasium.vector.AsyncVectorEnv([Walk] * num_envs)


def _observe(time):
    return {"observation": time, "achieved_goal": time, "desired_goal": np.full_like(time, 9)}


def _reset(time, mask):
    time[mask] = 0
    return _observe(time[mask]), time


def _step(time, actions):
    time += 1
    return _observe(time), 0 * actions, actions < 0, time, {"prize": 2 ** (time[:, 0] - 1)}


functions = FunctionEnv(
    SPACE,
    spaces.Discrete(2),
    setup=lambda info: np.zeros((info.num_envs, 1), np.float32),
    reset=_reset,
    step=_step,
    max_episode_steps=3,
    compute_reward=prize,
)
external = ExternalEnv(SPACE, spaces.Discrete(2), compute_reward=prize)
