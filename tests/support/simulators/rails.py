"""A goal environment, and variants whose goal functions do not tell the whole truth."""

import threading

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from replayflow import ExternalEnv, FunctionEnv

KEYS = ("observation", "achieved_goal", "desired_goal")
SPACE = spaces.Dict({key: spaces.Box(0, 100, (1,), np.float32) for key in KEYS})


def is_near(achieved, desired):
    return np.abs(achieved - desired)[..., 0] <= 3


class Rail(gymnasium.Env):
    """A cart on 100 cm of rail. Within 3 cm of its goal it earns 0, and otherwise -1."""

    observation_space, action_space, stride = SPACE, spaces.Discrete(2), 4

    def look(self):
        return dict(zip(KEYS, np.float32([[self.x], [self.x], [self.goal]]), strict=True))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.x, self.goal) = 0, 4.0 * self.np_random.integers([0, 18], [6, 26])
        return self.look(), {}

    def compute_reward(self, achieved, desired, info):
        return is_near(achieved, desired) - 1.0

    def step(self, action):
        self.time += 1
        self.x = np.clip(self.x + self.stride * (2 * action - 1), 0, 100)
        obs = self.look()
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], {}))
        return obs, reward, False, self.time == 30, {}


class Redraws(Rail):
    """Its `compute_terminated` draws a new goal. It holds a lock, so it has no deep copy."""

    def __init__(self):
        self.lock = threading.Lock()

    def compute_terminated(self, achieved, desired, info):
        if np.abs(achieved - desired).max() <= 3:
            self.goal = 4.0 * self.np_random.integers(26)
            np.random.random()  # noqa: NPY002
        return False

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        terminated = self.compute_terminated(obs["achieved_goal"], obs["desired_goal"], info)
        return self.look(), reward, terminated, truncated, info


def several_redraws(num_envs):
    return gymnasium.vector.SyncVectorEnv([Redraws] * num_envs)


live = Redraws()
external = ExternalEnv(
    SPACE,
    spaces.Discrete(2),
    compute_reward=live.compute_reward,
    compute_terminated=live.compute_terminated,
)


class Slow(Rail):
    """A cart that cannot reach its goal within an episode."""

    stride = 1


def rescaled(factor=10):
    space = spaces.Dict({key: spaces.Box(0, 100 * factor, (1,), np.float32) for key in KEYS})
    return wrappers.TransformObservation(
        Slow(), lambda obs: {key: factor * value for key, value in obs.items()}, space
    )


class Jackpot(Slow):
    def compute_reward(self, achieved, desired, info):
        return 11.0 * is_near(achieved, desired) - 1


class Dense(Rail):
    def compute_reward(self, achieved, desired, info):
        return -np.abs(achieved - desired)[..., 0]


class Secretive:
    """Keeps its goal under a name where no trial finds it."""

    goal = property(lambda self: self.there, lambda self, value: setattr(self, "there", value))


class Nearby(Rail):
    """Its goal may be anywhere, so random steps reach some."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = 4.0 * self.np_random.choice(26, 2, replace=False)
        return self.look(), {}


class EndsAtGoal(Nearby):
    """Success pays 1 and ends the episode."""

    def compute_reward(self, achieved, desired, info):
        return 1.0 * is_near(achieved, desired)

    def step(self, action):
        obs, reward, _, truncated, _ = super().step(action)
        return obs, reward, reward > 0, truncated, {"is_success": reward > 0}


def paying(base, pay):
    """A subclass of `base` whose `step` gives `pay(env, reward, action)`."""

    class Paying(base):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, pay(self, reward, action), *rest

    return Paying


def _observe(data, mask):
    x, goal = data["x"][mask], data["goal"][mask]
    return dict(zip(KEYS, (x, x, goal), strict=True))


def _reset(data, mask):
    data["x"][mask], data["goal"][mask] = 0, 99
    return _observe(data, mask), data


def _step(data, actions):
    data["x"] += 2 * actions[:, None]
    near = is_near(data["x"], data["goal"])
    return _observe(data, actions >= 0), 10.0 * near, near, data


functions = FunctionEnv(
    SPACE,
    spaces.Discrete(2),
    setup=lambda info: {key: np.zeros((info.num_envs, 1), np.float32) for key in ("x", "goal")},
    reset=_reset,
    step=_step,
    max_episode_steps=30,
    compute_reward=lambda achieved, desired, info: 10.0 * is_near(achieved, desired),
)
