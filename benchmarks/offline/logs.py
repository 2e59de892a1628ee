"""Logs of plain controllers on small tasks, as tables. Each is fixed by its seed.

The figures in the docs are of the logs of `REPORT_SEED`. Settings are tuned on other seeds' logs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pandas as pd

from examples import battery, tank

REPORT_SEED = 1000
Controller = Callable[[np.ndarray], Any]


def _swing(obs: np.ndarray) -> np.ndarray:
    """Pumps the pendulum up with half of its torque, and then holds it."""
    cos, sin, speed = obs
    if cos > 0.9:
        return np.clip([-8 * sin - 1.5 * speed], -2, 2)
    energy = speed**2 / 2 + 15 * (cos - 1)
    return np.clip([-0.3 * energy * speed], -1, 1)


def _balance(obs: np.ndarray) -> int:
    """Keeps the pole up, and pays no heed to where the cart goes."""
    return int(obs[2] + 0.02 * obs[3] > 0)


class Task(NamedTuple):
    """An environment as `train` takes it, how to make it, and its present controller."""

    env: str
    make: Callable[[], gymnasium.Env]
    controller: Controller
    episodes: int


TASKS = {
    "tank": Task("examples/tank.py:Tank", tank.Tank, tank.proportional, 200),
    "battery": Task("examples/battery.py:Battery", battery.Battery, battery.rule, 365),
    "pendulum": Task("Pendulum-v1", lambda: gymnasium.make("Pendulum-v1"), _swing, 200),
    "cartpole": Task("CartPole-v1", lambda: gymnasium.make("CartPole-v1"), _balance, 200),
}


class Log(NamedTuple):
    """The steps of a task's controller. `dither` is the deviation of Gaussian noise on its actions,
    or for a discrete action the share of random ones.
    """

    task: str
    dither: float

    def __str__(self) -> str:
        return f"{self.task}-{self.dither:g}"

    def controller(self, rng: np.random.Generator) -> Controller:
        act, space = TASKS[self.task].controller, TASKS[self.task].make().action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            return lambda obs: (
                int(rng.integers(space.n)) if rng.random() < self.dither else act(obs)
            )
        return lambda obs: (act(obs) + rng.normal(0, self.dither, 1)).clip(space.low, space.high)

    def file(self, folder: Path, seed: int, episodes: int | None = None) -> Path:
        """The log as a CSV file in `folder`, which is recorded unless it is there."""
        if not (file := folder / f"{self}-{seed}.csv").exists():
            self._recorded(seed, episodes).to_csv(file, index=False, float_format="%.7g")
        return file

    def settings(self) -> list[str]:
        """The settings that name the file's columns."""
        size = TASKS[self.task].make().observation_space.shape[0]
        obs = ",".join(f"obs{number}" for number in range(size))
        names = ("action", "reward", "episode", "terminated")
        return [f"data.obs={obs}", "data.time=[]", *(f"data.{name}={name}" for name in names)]

    def _recorded(self, seed: int, episodes: int | None) -> pd.DataFrame:
        task, rows = TASKS[self.task], []
        env, act = task.make(), self.controller(np.random.default_rng(seed))

        def log(episode: int, obs: np.ndarray, **rest: Any) -> None:
            rows.append({"episode": episode, **{f"obs{i}": x for i, x in enumerate(obs)}, **rest})

        for episode in range(episodes or task.episodes):
            obs, terminated, truncated = env.reset(seed=1000 * seed + episode)[0], False, False
            while not (terminated or truncated):
                action = act(obs)
                next_obs, reward, terminated, truncated, _ = env.step(action)
                log(episode, obs, action=np.ravel(action)[0], reward=reward, terminated=terminated)
                obs = next_obs
            if not terminated:
                log(episode, obs)
        return pd.DataFrame(rows)


def true_returns(task: str, act: Controller, episodes: int, batched: bool = True) -> np.ndarray:
    """The returns of a policy in the task's simulator. Every policy gets the same episodes."""
    envs, returns = [TASKS[task].make() for _ in range(episodes)], np.zeros(episodes)
    playing = {at: env.reset(seed=5000 + at)[0] for at, env in enumerate(envs)}
    while playing:
        obs = np.stack(list(playing.values()))
        for at, action in zip(list(playing), act(obs) if batched else map(act, obs), strict=True):
            playing[at], reward, terminated, truncated, _ = envs[at].step(action)
            returns[at] += reward
            if terminated or truncated:
                del playing[at]
    return returns
