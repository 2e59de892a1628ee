"""Races today's defaults against those of an earlier commit, on the race's tasks."""

from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from benchmarks.release import released
from benchmarks.training.cases import parser_for
from benchmarks.training.race import TARGETS, to_target
from benchmarks.training.tables import OUTCOME, outcome, print_table
from benchmarks.training.trials import Journal, Trial, train

NOW = "now"


def main() -> None:
    parser = parser_for(__doc__, seeds=5)
    parser.add_argument("commit")
    about = "Train under Prefect, in a new home each time. The default is --local."
    parser.add_argument("--prefect", action="store_true", help=about)
    arguments = parser.parse_args()
    journal, then = Journal(arguments.journal), arguments.commit
    mode = () if arguments.prefect else ("--local",)

    with released(then) as variables, ThreadPoolExecutor(arguments.jobs) as pool:

        def run(trial: Trial) -> Trial:
            own = variables if trial.contender == then else {}
            with TemporaryDirectory() as home:
                return train(trial, home, *mode, *to_target(trial.task), **own)

        def round_of(seed: int) -> list[Trial]:
            return [Trial(task, name, seed) for task in TARGETS for name in (then, NOW)]

        # Each side compiles its kernels before it is timed.
        list(pool.map(run, round_of(0)[-2:]))
        trials = (trial for seed in range(1, arguments.seeds + 1) for trial in round_of(seed))
        for trial in pool.map(run, filter(journal.lacks, trials)):
            journal.add(trial)

    print_table(
        ("Task", "Commit", *OUTCOME),
        (
            (task, name, *outcome(journal.of(task, name)))
            for task in TARGETS
            for name in (then, NOW)
        ),
    )
    now, before = (
        geometric_mean(median(t.seconds for t in journal.of(task, name)) for task in TARGETS)
        for name in (NOW, then)
    )
    print(f"In the geometric mean, {now / before:.2f} of the time.")


if __name__ == "__main__":
    main()
