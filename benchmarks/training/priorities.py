"""Compares the default priorities with uniform draws, seed by seed, on four kinds of task."""

import numpy as np

from benchmarks.training.cases import Case, parser_for, run_cases
from benchmarks.training.rules import MAINTENANCE, example
from benchmarks.training.scores import paired_difference, with_interval
from benchmarks.training.tables import print_table, spread

BATTERY = example("Battery, shorter", "battery", "Battery", 100_000)
DOOR_KEY = Case(
    "minigrid:MiniGrid-DoorKey-5x5-v0",
    200_000,
    settings=("env.aux_keys=mission", "eval.every=20000", "eval.episodes=10"),
    title="MiniGrid DoorKey 5 x 5",
    rule="random",
)
# Its 8 instances change after 30,000 steps in all. Evaluations play the changed tank throughout.
DRIFTING_TANK = Case(
    "benchmarks.training.environments:DriftingTank",
    80_000,
    settings=("env.kwargs.sound_steps=3750", "eval.env_kwargs.sound_steps=0", "eval.every=8000"),
    title="A tank whose thermometer drifts",
    rule="examples/tank.py:rule",
)
ON = [MAINTENANCE, BATTERY, DOOR_KEY, DRIFTING_TANK]
OFF = [case.but("replay.priority=false") for case in ON]


def main() -> None:
    journal = run_cases(parser_for(__doc__, seeds=5).parse_args(), [*ON, *OFF])

    def row(on: Case, off: Case) -> tuple[str, ...]:
        sides = [sorted(case.trials(journal), key=lambda one: one.seed) for case in (on, off)]
        last = [[one.compared["last"] for one in side] for side in sides]
        during = [[np.mean(one.evaluations, axis=0)[1] for one in side] for side in sides]
        return (
            on.name,
            f"{on.steps:,}",
            *(spread(returns, ".2f") for returns in last),
            *(with_interval(paired_difference(*both)) for both in (last, during)),
        )

    headings = ("Task", "Steps", "With priorities", "Without", "Gain", "Gain during the run")
    print_table(headings, map(row, ON, OFF))


if __name__ == "__main__":
    main()
