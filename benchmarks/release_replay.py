"""Times the first release's `Replay.sample` on the replay that `benchmarks.replay` has filled.

Usage: `release_replay.py URL SECONDS`, with the release on Python's path. That is where it finds
`benchmarks.workloads` too. It prints rows a second.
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
