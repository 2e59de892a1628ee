"""The steps that six tasks take to a target, with priorities and without."""

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.minatar import game
from benchmarks.training.scores import ratio
from benchmarks.training.tables import print_table, spread
from benchmarks.training.untuned import HARD

_SPARSE = ("MountainCarContinuous-v0", "MountainCar-v0")
_MUJOCO = (
    Case("InvertedPendulum-v5", 50_000, 950),
    Case("InvertedDoublePendulum-v5", 60_000, 9000),
)
_GAMES = (game("Breakout", 5), game("SpaceInvaders", 15))
ON = [
    *(case for case in HARD if case.name in _SPARSE),
    *(case.but("eval.episodes=3") for case in _MUJOCO),
    *(case._replace(steps=200_000).but("eval.every=4000") for case in _GAMES),
]
OFF = [case.but("replay.priority=false") for case in ON]


def main() -> None:
    journal = run_cases(parser_for(__doc__, seeds=5).parse_args(), [*ON, *OFF])
    steps = {
        pair[0].name: [[trial.env_steps / 1000 for trial in case.trials(journal)] for case in pair]
        for pair in zip(ON, OFF, strict=True)
    }
    print_table(
        ("Task", "Target", "Thousand steps with", "Without", "With over without"),
        (
            (case.name, f"{case.target:,g}", *(spread(side, ".0f") for side in both), ratio([both]))
            for case, both in zip(ON, steps.values(), strict=True)
        ),
    )
    missed = sum(not trial.reached for case in (*ON, *OFF) for trial in case.trials(journal))
    print(f"All six: {ratio(list(steps.values()))}. {missed} runs count with their limit.")


if __name__ == "__main__":
    main()
