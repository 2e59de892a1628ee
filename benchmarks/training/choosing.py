"""Measures how well `best` is chosen, by the working tree or by the last release.

Each run keeps 20 snapshots. They, `best` and `last` then play the same episodes, which the run has
never seen, in a plain Gymnasium loop. The regret of `best` is the score of the best snapshot less
its own. It is negative where `best` beats them all, so the table also has it with 0 for those runs.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import nullcontext
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from scipy.stats import sem, ttest_1samp

from benchmarks.journal import parser_for
from benchmarks.release import LAST_RELEASE, released
from benchmarks.tables import print_tables
from benchmarks.training.trials import Trial, train
from examples.battery import Battery
from examples.tank import Tank
from replayflow import load_policy

STEPS, SNAPSHOT_EVERY = 100_000, 5000
FIRST_SEED, STAGES = 7_000_000, 10


class Task(NamedTuple):
    env: str
    make: Callable[[], gymnasium.Env]
    episodes: int


TASKS = {
    "Battery": Task("examples/battery.py:Battery", Battery, 1000),
    "Tank": Task("examples/tank.py:Tank", Tank, 1000),
    "Hopper": Task("Hopper-v5", partial(gymnasium.make, "Hopper-v5"), 200),
    "LunarLander": Task("LunarLander-v3", partial(gymnasium.make, "LunarLander-v3"), 200),
}


def play(policy, envs: list[gymnasium.Env], first_seed: int) -> np.ndarray:
    """Returns the return of one episode in each of `envs`."""
    obs = {index: env.reset(seed=first_seed + index)[0] for index, env in enumerate(envs)}
    returns = np.zeros(len(envs))
    while obs:
        for index, action in zip(list(obs), policy.act(np.array([*obs.values()])), strict=True):
            obs[index], reward, terminated, truncated, _ = envs[index].step(action)
            returns[index] += reward
            if terminated or truncated:
                del obs[index]
    return returns


def score(task: Task, home: str) -> dict[str | int, np.ndarray]:
    """Returns the episodes' returns for `best`, `last` and each snapshot that may be the best one.

    After each tenth of the episodes, it drops the snapshots that trail the leading one by four
    standard errors.
    """
    snapshots = range(SNAPSHOT_EVERY, STEPS + 1, SNAPSHOT_EVERY)
    policies = {one: load_policy("trial", one, home=home) for one in ("best", "last", *snapshots)}
    envs = [task.make() for _ in range(task.episodes // STAGES)]
    returns = dict.fromkeys(policies, np.zeros(0))
    for stage in range(STAGES):
        for name, before in returns.items():
            returns[name] = np.r_[before, play(policies[name], envs, FIRST_SEED + len(before))]
        running = [name for name in returns if name in snapshots]
        leader = max((returns[name] for name in running), key=np.mean)
        for name in running if stage < STAGES - 1 else ():
            if np.mean(gaps := leader - returns[name]) > 4 * sem(gaps):
                del returns[name]
    return returns


def measure(name: str, contender: str, seed: int, variables: Mapping[str, str]) -> dict:
    """Trains one run, and returns its line of the journal."""
    torch.set_num_threads(1)
    task = TASKS[name]
    flags = ("--local", "--run", "trial", "--steps", STEPS)
    snapshots = ("--set", f"learn.snapshot_every={SNAPSHOT_EVERY}")
    with TemporaryDirectory() as home:
        trial = train(Trial(task.env, contender, seed), home, *flags, *snapshots, **variables)
        returns = score(task, home)
    best, last = returns.pop("best"), returns.pop("last")
    gain = ttest_1samp(best - last, 0).confidence_interval() if np.ptp(best - last) else (0, 0)
    figures = {
        "reported": trial.score,
        "best": best.mean(),
        "last": last.mean(),
        "best_snapshot": max(one.mean() for one in returns.values()),
        "best_less_last_low": gain[0],
        "best_less_last_high": gain[1],
    }
    rounded = {key: round(float(value), 4) for key, value in figures.items()}
    return {"task": name, "contender": contender, "seed": seed, **rounded}


def main() -> None:
    parser = parser_for(__doc__, seeds=5)
    parser.add_argument("--release", action="store_true", help="Trains with the last release.")
    parser.add_argument("--jobs", type=int, default=1, help="Trials at a time: one for each core.")
    arguments = parser.parse_args()
    journal, contender = arguments.journal, "release" if arguments.release else "now"
    runs = [
        (task, contender, seed)
        for seed in range(1, arguments.seeds + 1)
        for task in TASKS
        if not journal.having(task=task, contender=contender, seed=seed)
    ]
    code = released(LAST_RELEASE) if arguments.release else nullcontext({})
    with code as variables, ProcessPoolExecutor(arguments.jobs) as pool:
        for future in as_completed([pool.submit(measure, *run, variables) for run in runs]):
            journal.add(future.result())
    print_tables("choosing", journal)


if __name__ == "__main__":
    main()
