"""Records the benchmark's datasets once, with Minari's own collector and fixed seeds."""

import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import gymnasium
import minari
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

from replayflow import Config, Trainer, load_policy

Controller = Callable[[np.ndarray], Any]
_SEED = 1000


def _trained(env_id: str, target: float, episodes: int) -> Controller:
    settings = {"eval.episodes": episodes}
    with TemporaryDirectory() as home:
        config = Config.load(env=env_id, seed=_SEED, target_return=target, set=settings)
        Trainer(config, run="recorded", home=home, local=True).train()
        return load_policy("recorded", home=home).act


def _middling_hopper(env: gymnasium.Env, rng: np.random.Generator) -> Controller:
    """A policy whose training stopped at under half of a good return, with noise on its actions.

    Its target is above the 1,050 that standing still earns, so that it has to hop.
    """
    act = _trained("Hopper-v5", 1400, episodes=5)
    return lambda obs: (act(obs) + rng.normal(0, 0.1, 3)).clip(-1, 1).astype(np.float32)


def _car_expert(env: gymnasium.Env, rng: np.random.Generator) -> Controller:
    return _trained("MountainCar-v0", -105, episodes=20)


def _lander_autopilot(env: gymnasium.Env, rng: np.random.Generator) -> Controller:
    """Gymnasium's own controller, with a random action on one step in ten."""
    return lambda obs: int(rng.integers(4)) if rng.random() < 0.1 else heuristic(env, obs)


def _car_driver(env: gymnasium.Env, rng: np.random.Generator) -> Controller:
    """Pushes the way that the car rolls. From rest, it goes down the slope."""
    return lambda obs: 2 * int(obs[1] > 0 if obs[1] else obs[0] < -0.48)


class Recording(NamedTuple):
    """How a dataset is made: by which controller, and for how many steps or episodes."""

    env: str
    controller: Callable[[gymnasium.Env, np.random.Generator], Controller]
    steps: float = np.inf
    episodes: float = np.inf


RECORDINGS = {
    "hopper": Recording("Hopper-v5", _middling_hopper, steps=100_000),
    "lander": Recording("LunarLander-v3", _lander_autopilot, episodes=50),
    "car-expert": Recording("MountainCar-v0", _car_expert, episodes=20),
    "car": Recording("MountainCar-v0", _car_driver, episodes=20),
}


def dataset(name: str) -> minari.MinariDataset:
    """Loads the dataset `name`, and first records it if `MINARI_DATASETS_PATH` lacks it."""
    if f"{name}-v0" not in minari.list_local_datasets():
        _record(RECORDINGS[name], f"{name}-v0")
    return minari.load_dataset(f"{name}-v0")


def recorded_return(name: str) -> float:
    """The mean return of a dataset's episodes."""
    return float(np.mean([episode.rewards.sum() for episode in dataset(name)]))


def as_arrays(name: str, file: Path) -> Path:
    """Writes a dataset as an `.npz` file for d3rlpy, whose environment has no Minari."""
    episodes = list(dataset(name))
    terminals = np.concatenate([one.terminations for one in episodes])
    np.savez(
        file,
        observations=np.concatenate([one.observations[:-1] for one in episodes], dtype="f4"),
        actions=np.concatenate([one.actions for one in episodes]),
        rewards=np.concatenate([one.rewards for one in episodes], dtype="f4"),
        terminals=terminals,
        timeouts=np.concatenate([one.truncations for one in episodes]) & ~terminals,
    )
    return file


def _record(recording: Recording, dataset_id: str) -> None:
    env = minari.DataCollector(gymnasium.make(recording.env))
    act, steps = recording.controller(env, np.random.default_rng(_SEED)), 0
    for episode in itertools.count():
        if steps >= recording.steps or episode >= recording.episodes:
            break
        (obs, _), ended = env.reset(seed=_SEED + episode), False
        while not ended:
            obs, _, terminated, truncated, _ = env.step(act(obs))
            ended, steps = terminated or truncated, steps + 1
    with warnings.catch_warnings(action="ignore"):  # It asks for an author and the like.
        env.create_dataset(dataset_id)
