"""Races `--local` against RLtools with MKL, from the first step until Pendulum scores -200.

RLtools needs a C++ compiler. It also needs an environment of its own, since it cannot be loaded
beside torch: `pip install rltools mkl mkl-include gymnasium`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.journal import parser_for
from benchmarks.tables import print_tables
from benchmarks.tables.speed import LOCAL, TARGETS
from benchmarks.training.race import to_target
from benchmarks.training.trials import Trial, Trials, train

TASK, RLTOOLS = "Pendulum-v1", "RLtools"
UNEVALUATED = f"{LOCAL}, the same steps without evaluations"


def main() -> None:
    parser = parser_for(__doc__, seeds=7)
    parser.add_argument("rltools", type=Path, help="The folder of RLtools' virtual environment.")
    arguments = parser.parse_args()
    trials, venv = Trials(arguments.journal), arguments.rltools.absolute()
    peer = [venv / "bin/python", "-P", Path(__file__).with_name("rltools_peer.py")]
    for seed in range(1, arguments.seeds + 1):
        if trials.lacks(trial := Trial(TASK, RLTOOLS, seed)):
            trials.add(trial.run([*peer, seed, TARGETS[TASK]], LD_LIBRARY_PATH=str(venv / "lib")))
        if trials.lacks(trial := Trial(TASK, LOCAL, seed)):
            with TemporaryDirectory() as home:
                trials.add(train(trial, home, "--local", *to_target(TASK)))
        # The peer's clock stops for evaluations, and this is the nearest that ours comes to that.
        if trials.lacks(trial := Trial(TASK, UNEVALUATED, seed)):
            steps = next(one.env_steps for one in trials.of(TASK, LOCAL) if one.seed == seed)
            with TemporaryDirectory() as home:
                flags = ("--local", "--steps", steps, "--set", "eval.episodes=0")
                trials.add(train(trial, home, *flags))
    print_tables("pendulum", arguments.journal)


if __name__ == "__main__":
    main()
