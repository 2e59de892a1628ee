"""Records episodes as users do, and checks them as `train` does."""

import warnings

import gymnasium
import minari
import numpy as np

from replayflow import Config
from replayflow.pipeline.prepare.create import check_preload
from replayflow.pipeline.prepare.plan import plan

ID = "lab/played-v0"
SOURCE = f"minari:{ID}"


def played(env, policy=None, episodes=10):
    """The arrays of an `.npz`. Without a policy, the actions are random."""
    env, rows = gymnasium.make(env) if isinstance(env, str) else env, []
    env.action_space.seed(0)
    for episode in range(episodes):
        (obs, info), ended = env.reset(seed=episode), False
        while not ended:
            action = policy(obs) if policy else env.action_space.sample(info.get("action_mask"))
            next_obs, reward, terminated, truncated, info = env.step(action)
            rows.append((obs, action, reward, next_obs, terminated, truncated, episode))
            obs, ended = next_obs, terminated or truncated
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "episode")
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def collect(env, episodes=3, policy=None, **options):
    """The dataset `SOURCE`, through Minari's own collector."""
    with warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(env, **options)
        played(collector, policy, episodes)
        return collector.create_dataset(ID)


def shuffled(steps):
    """Lone steps, in no order."""
    order = np.random.default_rng(0).permutation(len(steps["reward"]))
    return {name: np.array(values)[order] for name, values in steps.items() if name != "episode"}


def check(env, source=SOURCE, settings=()):
    """Returns the run's record, unless the dataset is refused."""
    config = Config.load(env=env, preload=source, set={"learner_steps": 1, **dict(settings)})
    check_preload(record := plan(config, "", True))
    return record
