"""Races our defaults against Stable-Baselines3 with RL Zoo's settings.

It measures the wall time until 20 greedy episodes reach each task's threshold.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from benchmarks.training.tables import OUTCOME, outcome, print_table, spread
from benchmarks.training.trials import PEER, Journal, Trial, served_home, train

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "LunarLander-v3": 200, "Pendulum-v1": -200}
MOST_STEPS = 400_000
SB3, COLD, WARM = "Stable-Baselines3", "replayflow, new home", "replayflow, server up"
LOCAL = "replayflow, --local"
COLOURS = {SB3: "#d55e00", COLD: "#009e73", WARM: "#0072b2", LOCAL: "#cc79a7"}


def to_target(task: str) -> tuple[object, ...]:
    """The flags that end a run at the task's threshold."""
    return "--target-return", TARGETS[task], "--steps", MOST_STEPS


def run_seed(journal: Journal, seed: int, with_peer: bool) -> None:
    """Runs one seed of every contender on every task, where the journal lacks it.

    The contenders take turns, so that a change in the machine's speed meets them all.
    """
    for task, target in TARGETS.items():
        if with_peer and journal.lacks(trial := Trial(task, SB3, seed)):
            journal.add(trial.run([*PEER, "zoo", task, seed, target]))
        for name, flags in ((COLD, ()), (LOCAL, ("--local",))):
            if journal.lacks(trial := Trial(task, name, seed)):
                with TemporaryDirectory() as home:
                    journal.add(train(trial, home, *to_target(task), *flags))
    if missing := list(filter(journal.lacks, (Trial(task, WARM, seed) for task in TARGETS))):
        with served_home() as home:
            for trial in missing:
                journal.add(train(trial, home, *to_target(trial.task)))


def print_results(journal: Journal) -> None:
    def sooner(task: str, contender: str) -> float:
        peer, own = ([t.seconds for t in journal.of(task, name)] for name in (SB3, contender))
        return median(peer) / median(own)

    print_table(
        ("Task", "Contender", *OUTCOME, "Times sooner"),
        (
            (task, name, *outcome(journal.of(task, name)), f"{sooner(task, name):.1f}")
            for task in TARGETS
            for name in COLOURS
        ),
    )
    for name in (COLD, WARM, LOCAL):
        ratio = geometric_mean(sooner(task, name) for task in TARGETS)
        starts = [t.progress[0][0] for t in journal.trials if t.contender == name]
        print(f"{name}: {ratio:.1f} times sooner; first steps after {spread(starts, '.1f')} s")


def plot(journal: Journal, file: Path) -> None:
    """Plots every seed's evaluations. A dot marks the median time at which the command ended."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    for axes, (task, target) in zip(figure.subplots(2, 2).flat, TARGETS.items(), strict=True):
        for name, colour in COLOURS.items():
            trials = journal.of(task, name)
            for trial in trials:
                points = np.transpose(trial.curve)
                axes.step(*points, where="post", color=colour, alpha=0.45, linewidth=1)
            seconds = median(trial.seconds for trial in trials)
            label = f"{name}: {seconds:.0f} s"
            axes.plot(seconds, target, "o", color=colour, mec="black", label=label, zorder=3)
        axes.axhline(target, color="grey", linestyle=":")
        axes.set(title=task, xlabel="Seconds since the command began", ylabel="Greedy return")
        axes.set_xlim(left=0)
        axes.legend(loc="lower right")
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("--seeds", type=int, default=5, help="The peer runs every other one.")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    journal = Journal(arguments.journal)
    for seed in range(1, arguments.seeds + 1):
        run_seed(journal, seed, with_peer=seed % 2 == 1)
    print_results(journal)
    if arguments.plot:
        plot(journal, arguments.plot)


if __name__ == "__main__":
    main()
