"""Times the defaults to a return of 15 on Pong, from pixels and with sticky actions."""

from pathlib import Path

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.curves import plot
from benchmarks.training.tables import OUTCOME, outcome, print_table

PONG = Case("ALE/Pong-v5", 2_000_000, 15, ("max_time=1h",))


def main() -> None:
    parser = parser_for(__doc__, seeds=1)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    journal = run_cases(arguments, [PONG])
    print_table(OUTCOME, [outcome(PONG.trials(journal))])
    if arguments.plot:
        plot(journal, {"fast": [PONG]}, {PONG.name: 15}, arguments.plot)


if __name__ == "__main__":
    main()
