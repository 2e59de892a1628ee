"""Compares the default priorities with uniform draws, seed by seed, on four kinds of task."""

from benchmarks.training.cases import Case, run_cases
from benchmarks.training.rules import MAINTENANCE, example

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
    run_cases("priorities", __doc__, [*ON, *OFF], seeds=5)


if __name__ == "__main__":
    main()
