"""Counts the steps that six tasks take to a target, with priorities and without."""

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.minatar import game
from benchmarks.training.scores import ratio, with_interval
from benchmarks.training.tables import print_table
from benchmarks.training.untuned import HARD, steps_to_target

# Each case is evaluated at fixed, short gaps. The default gaps widen, and would hide a difference.
_SPARSE = (HARD[0].but("eval.every=1000", "eval.episodes=5"), HARD[1].but("eval.every=4000"))
_MUJOCO = (
    Case("InvertedPendulum-v5", 50_000, 950),
    Case("InvertedDoublePendulum-v5", 60_000, 9000),
)
_GAMES = (game("Breakout", 5), game("SpaceInvaders", 20))
ON = [
    *_SPARSE,
    *(case.but("eval.every=1000", "eval.episodes=3") for case in _MUJOCO),
    *(case._replace(steps=200_000).but("eval.every=4000") for case in _GAMES),
]
OFF = [case.but("replay.priority=false") for case in ON]


def main() -> None:
    journal = run_cases(parser_for(__doc__, seeds=5).parse_args(), [*ON, *OFF])
    pairs = list(zip(ON, OFF, strict=True))
    steps = [[[one.env_steps for one in case.trials(journal)] for case in pair] for pair in pairs]
    sides = ("Reached with", "Thousand steps", "Reached without", "Thousand steps")
    print_table(
        ("Task", "Target", *sides, "With over without"),
        (
            (
                on.name,
                f"{on.target:,g}",
                *steps_to_target(journal, on),
                *steps_to_target(journal, off),
                with_interval(ratio([both])),
            )
            for (on, off), both in zip(pairs, steps, strict=True)
        ),
    )
    print(f"All six: {with_interval(ratio(steps))}. A run that missed counts with its limit.")


if __name__ == "__main__":
    main()
