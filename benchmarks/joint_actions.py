"""Measures joint actions: their scores on the inventory examples, and their peak memory.

The baseline for each score is the best base-stock rule, found by a grid search.
"""

import itertools
import os
import subprocess
from functools import cache, partial
from tempfile import TemporaryDirectory

import numpy as np
from gymnasium import spaces

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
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


@cache
def base_stock_cost(task: str) -> float:
    """The cost of the rule that did best on other demands."""
    env = getattr(inventory, task)
    best = min(TASKS[task][1], key=lambda rule: cost(env, rule, SEARCH_EPISODES, SEARCH_SEED))
    return cost(env, best, TEST_EPISODES, TEST_SEED)


def compare(task: str, seed: int, home: str) -> Line:
    """Trains on `task`, and returns the costs of the policy and of the best rule."""
    steps, env = TASKS[task][0], getattr(inventory, task)
    config = Config.load(env=f"{inventory.__file__}:{task}", steps=steps, seed=seed)
    (result,) = Trainer(config, home=home, local=True).train()
    own = cost(env, load_policy(result.run, home=home).act, TEST_EPISODES, TEST_SEED)
    return {"steps": steps, "rule": float(base_stock_cost(task)), "policy": float(own)}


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


def peak_megabytes(choices: list[int], home: str) -> Line:
    """The peak memory of a `--local` run whose action has the parts `choices`."""
    command = [REPLAYFLOW, "train", "benchmarks.joint_actions:idle", "--local", "--home", home]
    command += ["--steps", "20000", "--set", f"env.kwargs.choices={choices}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return {"peak_mb": round(usage.ru_maxrss / 1000)}


def main() -> None:
    arguments = parser_for(__doc__, seeds=3).parse_args()
    journal = arguments.journal
    with TemporaryDirectory() as home:
        # Memory is measured first, since a child's peak starts from its parent's size.
        for n, k in ((20, 5), (1, 100)):
            journal.once(partial(peak_megabytes, [k] * n, home), parts=n, choices=k)
        for seed, task in itertools.product(range(1, arguments.seeds + 1), TASKS):
            journal.once(partial(compare, task, seed, home), task=task, seed=seed)
    print_tables("joint_actions", journal)


if __name__ == "__main__":
    main()
