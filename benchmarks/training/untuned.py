"""The defaults on tasks that they were not tuned on. Runs are `--local`, so seeds repeat them."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gymnasium
from gymnasium.wrappers import TransformReward

from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import Journal, Trial, train

EXAMPLES = Path(__file__).parents[2] / "examples"


def rescaled(env_id: str, factor: float) -> gymnasium.Env:
    return TransformReward(gymnasium.make(env_id), lambda reward: reward * factor)


class Task(NamedTuple):
    env: str
    target: float
    most_steps: int
    settings: tuple[str, ...] = ()


def _rescaled(env_id: str, factor: float, target: float, most_steps: int) -> Task:
    settings = (f"env.kwargs.env_id={env_id}", f"env.kwargs.factor={factor}")
    return Task("benchmarks.training.untuned:rescaled", target * factor, most_steps, settings)


TASKS = {
    "FrozenLake-v1: sparse, discrete": Task("FrozenLake-v1", 0.7, 100_000),
    "Taxi-v4: discrete, masked": Task("Taxi-v4", 7, 100_000),
    "MountainCar-v0: sparse": Task("MountainCar-v0", -110, 150_000),
    "MountainCarContinuous-v0: sparse": Task("MountainCarContinuous-v0", 90, 30_000),
    "CartPole-v1, rewards x 0.01": _rescaled("CartPole-v1", 0.01, 475, 100_000),
    "CartPole-v1, rewards x 100": _rescaled("CartPole-v1", 100, 475, 100_000),
    "Pendulum-v1, rewards x 0.01": _rescaled("Pendulum-v1", 0.01, -200, 30_000),
    "Pendulum-v1, rewards x 100": _rescaled("Pendulum-v1", 100, -200, 30_000),
    "InvertedPendulum-v5: MuJoCo": Task("InvertedPendulum-v5", 950, 50_000),
    "Hopper-v5: MuJoCo": Task("Hopper-v5", 1000, 100_000),
}


def run_trial(name: str, seed: int) -> Trial:
    task = TASKS[name]
    limits = ("--target-return", task.target, "--steps", task.most_steps)
    settings = (word for setting in task.settings for word in ("--set", setting))
    with TemporaryDirectory() as home:
        trial = train(Trial(task.env, "defaults", seed), home, "--local", *limits, *settings)
    trial.task = name
    return trial


def row(name: str, trials: list[Trial]) -> tuple[str, ...]:
    return (
        name,
        f"{TASKS[name].target:g}",
        f"{sum(trial.reached for trial in trials)} of {len(trials)}",
        spread((trial.env_steps / 1000 for trial in trials), ".0f"),
        spread((trial.score for trial in trials), ".5g"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    journal = Journal(arguments.journal)
    for seed in range(1, arguments.seeds + 1):
        for name in TASKS:
            if journal.lacks(Trial(name, "defaults", seed)):
                journal.add(run_trial(name, seed))
    print_table(
        ("Task", "Target", "Reached", "Thousand steps", "Return"),
        (row(name, journal.of(name, "defaults")) for name in TASKS),
    )


if __name__ == "__main__":
    main()
