"""What priorities and look-ahead each do to the steps that a task takes, over ten seeds.

The runs are `--local`, so that steps depend on the seed alone, and not on the machine.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.training.race import TARGETS, to_target
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import Journal, Trial, train

VARIANTS = {
    "defaults": (),
    "no priorities": ("--set", "replay.priority=false"),
    "no look-ahead": ("--set", "replay.look_ahead=1"),
}


def steps_ratio(trials: list[Trial], defaults: list[Trial]) -> str:
    """The ratio of geometric means, with a 95% bootstrap interval."""
    rng = np.random.default_rng(0)
    ours, base = (np.log([trial.env_steps for trial in some]) for some in (trials, defaults))
    draws = [rng.choice(logs, (10_000, len(logs))).mean(axis=1) for logs in (ours, base)]
    low, high = np.exp(np.quantile(draws[0] - draws[1], [0.025, 0.975]))
    return f"{np.exp(ours.mean() - base.mean()):.2f} ({low:.2f} to {high:.2f})"


def row(journal: Journal, task: str, name: str) -> tuple[str, ...]:
    trials = journal.of(task, name)
    return (
        task,
        name,
        f"{sum(trial.reached for trial in trials)} of {len(trials)}",
        spread((trial.env_steps / 1000 for trial in trials), ".1f"),
        steps_ratio(trials, journal.of(task, "defaults")) if VARIANTS[name] else "",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("tasks", nargs="+", choices=TARGETS)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    journal = Journal(arguments.journal)
    for task in arguments.tasks:
        for seed in range(1, arguments.seeds + 1):
            for name, changes in VARIANTS.items():
                if journal.lacks(trial := Trial(task, name, seed)):
                    with TemporaryDirectory() as home:
                        journal.add(train(trial, home, "--local", *to_target(task), *changes))
    print_table(
        ("Task", "Variant", "Reached", "Thousand steps", "Steps against the defaults"),
        (row(journal, task, name) for task in arguments.tasks for name in VARIANTS),
    )


if __name__ == "__main__":
    main()
