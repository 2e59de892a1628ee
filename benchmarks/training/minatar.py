"""Scores the defaults on four MinAtar games after a million steps, against their authors' DQN."""

from pathlib import Path

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.curves import plot
from benchmarks.training.scores import interquartile_mean, with_interval
from benchmarks.training.tables import print_table, spread

# DQN's scores at 1 and 5 million steps, as read from the plots of Young and Tian 2019.
PUBLISHED = {
    "Breakout": (9, 10),
    "Asterix": (7, 17),
    "Freeway": (48, 50),
    "SpaceInvaders": (33, 45),
}


def game(name: str, target: float | None = None) -> Case:
    env = "benchmarks.training.environments:minatar"
    return Case(env, 1_000_000, target, (f"env.kwargs.game={name}",), name)


# Freeway's episodes have 2,500 steps, so more evaluations would cost as much as the training.
CASES = [game(name).but("eval.every=200000") for name in PUBLISHED]


def main() -> None:
    parser = parser_for(__doc__, seeds=3)
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()
    journal = run_cases(arguments, CASES)
    trials = {case.name: case.trials(journal) for case in CASES}
    print_table(
        ("Game", "Last weights", "Best weights", "DQN at 1M", "DQN at 5M", "CPU seconds"),
        (
            (
                name,
                spread((trial.last_score for trial in own), ".1f"),
                spread((trial.score for trial in own), ".1f"),
                *PUBLISHED[name],
                spread((trial.cpu_seconds for trial in own), ".0f"),
            )
            for name, own in trials.items()
        ),
    )
    marks = {name: scores[0] for name, scores in PUBLISHED.items()}
    shares = [[trial.last_score / marks[name] for trial in own] for name, own in trials.items()]
    print(f"Over DQN's score at 1M: interquartile mean {with_interval(interquartile_mean(shares))}")
    if arguments.plot:
        plot(journal, {"fast": CASES}, marks, arguments.plot)


if __name__ == "__main__":
    main()
