"""Measures joint actions: their scores on the inventory examples, and their peak memory.

The baseline for each score is the best base-stock rule, found by a grid search.
"""

import argparse
import itertools
import os
import subprocess
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from gymnasium import spaces

from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import REPLAYFLOW
from examples import inventory
from replayflow import Config, FunctionEnv, Trainer, load_policy

SEARCH_EPISODES, TEST_EPISODES = 100, 2000
SEARCH_SEED, TEST_SEED = 1, 2


def cost(env: FunctionEnv, policy, episodes: int, seed: int) -> float:
    """The mean cost of an episode under `policy`."""
    vector, total = env.make(episodes), 0.0
    obs, _ = vector.reset(seed=seed)
    for _ in range(inventory.DAYS):
        obs, rewards, *_ = vector.step(policy(obs))
        total -= rewards.mean()
    return total


def shop_rule(levels, obs):
    """Orders each product up to its base-stock level."""
    return np.clip(np.array(levels) - np.rint(obs * inventory.SHELF), 0, 7).astype(int)


def suppliers_rule(supplier, level, obs):
    """Orders up to the base-stock `level`, always from the same supplier."""
    quantity = np.clip(level - obs * inventory.SHELF, 0, 10)
    return {"supplier": np.full(len(obs), supplier), "quantity": quantity}


TASKS = {
    "shop": (150_000, [partial(shop_rule, s) for s in itertools.product(range(4, 15), repeat=3)]),
    "suppliers": (
        40_000,
        [partial(suppliers_rule, *s) for s in itertools.product((0, 1), np.arange(2, 18, 0.25))],
    ),
}


def compare(task: str, seeds: int, home: str) -> tuple[str, ...]:
    """Trains on `task`, and returns the table's row that sets the policy against the best rule."""
    (steps, rules), env = TASKS[task], getattr(inventory, task)
    best = min(rules, key=lambda rule: cost(env, rule, SEARCH_EPISODES, SEARCH_SEED))
    baseline, costs = cost(env, best, TEST_EPISODES, TEST_SEED), []
    for seed in range(1, seeds + 1):
        config = Config.load(env=f"{inventory.__file__}:{task}", steps=steps, seed=seed)
        (result,) = Trainer(config, home=home, local=True).train()
        costs.append(cost(env, load_policy(result.run, home=home).act, TEST_EPISODES, TEST_SEED))
    ratios = (own / baseline for own in costs)
    return task, f"{steps:,}", f"{baseline:.1f}", spread(costs, ".1f"), spread(ratios, ".2f")


def idle(choices: list[int]) -> FunctionEnv:
    """An environment that does nothing, with one discrete action part for each of `choices`."""
    return FunctionEnv(
        spaces.Box(0, 1, (8,)),
        spaces.MultiDiscrete(choices),
        setup=lambda info: np.zeros((info.num_envs, 8), np.float32),
        reset=lambda obs, mask: (obs[mask], obs),
        step=lambda obs, actions: (obs, obs[:, 0], obs[:, 0] > 0, obs),
        max_episode_steps=10,
    )


def peak_megabytes(choices: list[int], home: str) -> str:
    """The peak memory of a `--local` run whose action has the parts `choices`."""
    command = [REPLAYFLOW, "train", "benchmarks.joint_actions:idle", "--local", "--home", home]
    command += ["--steps", "20000", "--set", f"env.kwargs.choices={choices}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return f"{usage.ru_maxrss / 1000:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    with TemporaryDirectory() as home:
        # Memory is measured first, since a child's peak starts from its parent's size.
        memory = [(f"{n} x {k}", peak_megabytes([k] * n, home)) for n, k in ((20, 5), (1, 100))]
        print_table(("Parts x choices", "Peak MB"), memory)
        print_table(
            ("Task", "Steps", "Base-stock cost", "Policy's cost", "Ratio"),
            (compare(task, seeds, home) for task in TASKS),
        )


if __name__ == "__main__":
    main()
