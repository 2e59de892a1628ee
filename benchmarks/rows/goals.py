"""Scores hindsight on three goal tasks, and races Stable-Baselines3 on PointMaze.

It needs gymnasium-robotics, highway-env and stable-baselines3.
"""

import json
import sys
from functools import partial

from benchmarks.rows.scores import EXAMPLES, Task, command, last_line, run_trials, train

BITS = Task(f"{EXAMPLES}/bit_flipping.py:BitFlipping", 80_000, 0.95, "success_rate")
MAZE = Task("gymnasium_robotics:PointMaze_UMaze-v3", 24_000, 0.9, "success_rate")
PARKING = Task(
    "benchmarks.rows.parking:QuickParking",
    100_000,
    0.9,
    "success_rate",
    # Episodes are cut short, or a stuck car would fill the replay with 500 steps of that. The
    # discount is lower, since at a gamma of 0.99 a crash would pay.
    settings=(
        *("--set", "env.max_episode_steps=100", "--set", "agent.gamma=0.95"),
        *("--set", "eval.every=10000"),
    ),
    in_scoring=("--set", "env.id=highway_env:parking-v0"),
)
RACE_EVERY = 2000


def peer(seed: int) -> dict:
    """Trains Stable-Baselines3 on PointMaze, with the sizes that our defaults have."""
    flags = ("--set", f"seed={seed}", "--set", "steps=30000", "--json")
    config = json.dumps(last_line(command("config", MAZE.env, *flags)))
    module = (sys.executable, "-m", "benchmarks.rows.peer")
    return last_line([*module, config, str(MAZE.target), str(RACE_EVERY)])


def parking(seed: int) -> dict:
    """Trains on the quick copy of `parking-v0`, after checking that it equals the original."""
    from benchmarks.rows.parking import check

    check()
    return train(PARKING, seed)


TRIALS = {
    "bits": partial(train, BITS),
    "bits-without": partial(train, BITS, flags=("--set", "replay.hindsight=0")),
    "maze": partial(train, MAZE, flags=("--set", f"eval.every={RACE_EVERY}")),
    "maze-peer": peer,
    "parking": parking,
}


def main() -> None:
    run_trials("goals", __doc__, TRIALS)


if __name__ == "__main__":
    main()
