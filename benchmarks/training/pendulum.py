"""Races `--local` against RLtools with MKL, from the first step until Pendulum scores -200.

RLtools needs a C++ compiler. It also needs an environment of its own, since it cannot be loaded
beside torch: `pip install rltools mkl mkl-include gymnasium`.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.training.race import LOCAL, TARGETS, to_target
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import Journal, Trial, train

TASK, RLTOOLS = "Pendulum-v1", "RLtools"
UNEVALUATED = f"{LOCAL}, the same steps without evaluations"


def row(name: str, trials: list[Trial]) -> tuple[str, ...]:
    return (
        name,
        "" if name == UNEVALUATED else f"{sum(t.reached for t in trials)} of {len(trials)}",
        spread((trial.training_seconds for trial in trials), ".2f"),
        spread((trial.env_steps / 1000 for trial in trials), ".1f"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("rltools", type=Path, help="The folder of RLtools' virtual environment.")
    parser.add_argument("--seeds", type=int, default=7)
    arguments = parser.parse_args()
    journal, venv = Journal(arguments.journal), arguments.rltools.absolute()
    peer = [venv / "bin/python", "-P", Path(__file__).with_name("rltools_peer.py")]
    for seed in range(1, arguments.seeds + 1):
        if journal.lacks(trial := Trial(TASK, RLTOOLS, seed)):
            journal.add(trial.run([*peer, seed, TARGETS[TASK]], LD_LIBRARY_PATH=str(venv / "lib")))
        if journal.lacks(trial := Trial(TASK, LOCAL, seed)):
            with TemporaryDirectory() as home:
                journal.add(train(trial, home, "--local", *to_target(TASK)))
        # The peer's clock stops for evaluations, and this is the nearest that ours comes to that.
        if journal.lacks(trial := Trial(TASK, UNEVALUATED, seed)):
            steps = next(one.env_steps for one in journal.of(TASK, LOCAL) if one.seed == seed)
            with TemporaryDirectory() as home:
                flags = ("--local", "--steps", steps, "--set", "eval.episodes=0")
                journal.add(train(trial, home, *flags))
    print_table(
        ("Contender", "Reached", "Seconds from the first step", "Thousand steps"),
        (row(name, journal.of(TASK, name)) for name in (LOCAL, UNEVALUATED, RLTOOLS)),
    )


if __name__ == "__main__":
    main()
