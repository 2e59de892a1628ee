"""The release's `Replay.sample`, in a process of its own, on the replay that ours is timed on.

Usage: `release_replay.py URL SECONDS`, with the release on Python's path. It prints rows a second.
"""

import sys

import numpy as np

from benchmarks.workloads import BATCH_SIZE, BETA, priorities, rate
from replayflow import Replay

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with Replay.open("bench", url=sys.argv[1]) as replay:

        def step() -> None:
            keys = replay.sample(BATCH_SIZE, BETA).keys
            replay.update_priorities(keys, priorities(rng, BATCH_SIZE))

        print(rate(step, float(sys.argv[2])))
