"""Races our defaults against Stable-Baselines3 with RL Zoo's settings.

It measures the wall time until 20 greedy episodes reach each task's threshold. The peer runs
every other seed.
"""

from tempfile import TemporaryDirectory

from benchmarks.journal import parser_for
from benchmarks.tables import print_tables
from benchmarks.tables.speed import COLD, LOCAL, SB3, TARGETS, WARM
from benchmarks.training.trials import PEER, Trial, Trials, served_home, train

MOST_STEPS = 400_000


def to_target(task: str) -> tuple[object, ...]:
    """The flags that end a run at the task's threshold."""
    return "--target-return", TARGETS[task], "--steps", MOST_STEPS


def run_seed(trials: Trials, seed: int, with_peer: bool) -> None:
    """Runs one seed of every contender on every task, where `trials` lacks it.

    The contenders take turns, so that a change in the machine's speed meets them all.
    """
    for task, target in TARGETS.items():
        if with_peer and trials.lacks(trial := Trial(task, SB3, seed)):
            trials.add(trial.run([*PEER, "zoo", task, seed, target]))
        for name, flags in ((COLD, ()), (LOCAL, ("--local",))):
            if trials.lacks(trial := Trial(task, name, seed)):
                with TemporaryDirectory() as home:
                    trials.add(train(trial, home, *to_target(task), *flags))
    if missing := list(filter(trials.lacks, (Trial(task, WARM, seed) for task in TARGETS))):
        with served_home() as home:
            for trial in missing:
                trials.add(train(trial, home, *to_target(trial.task)))


def main() -> None:
    arguments = parser_for(__doc__, seeds=5).parse_args()
    for seed in range(1, arguments.seeds + 1):
        run_seed(Trials(arguments.journal), seed, with_peer=seed % 2 == 1)
    print_tables("race", arguments.journal)


if __name__ == "__main__":
    main()
