"""Measures the memory and speed of `Replay` on Atari transitions, beside Reverb.

Needs the `atari` extra, and for Reverb what `benchmarks.replay` describes.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.contenders import Reverb, medians, ours

FRAME_BYTES = math.prod(workloads.STACK[1:])


def measure(recording: str, options: argparse.Namespace) -> None:
    """Prints the memory and the speeds of each contender on one recording."""
    with ExitStack() as stack:
        replay = stack.enter_context(ours(recording, options.rows))
        print(f"  inserts: {replay.insert(options.rows):,.0f} rows/s")
        replay.settle()
        size = replay.bytes_per_row()
        print(f"  Redis memory per transition: {size:,.0f} B, {size / FRAME_BYTES:.2f} frames")
        trials: dict[str, Callable[[], float]] = {"stream": partial(replay.train, options.seconds)}
        if options.reverb_python:
            reverb = Reverb(options.reverb_python, recording, options.rows)
            stack.enter_context(closing(reverb))
            print(f"  Reverb's inserts: {reverb.insert(options.rows):,.0f} rows/s")
            trials["Reverb"] = partial(reverb.train, options.seconds)
            trials["Reverb, in process"] = partial(reverb.train_in_process, options.seconds)
        print("  Sample, decode and write back: rows/s, median (range)")
        medians(trials, options.repeats, replay.settle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=["pong", "ms_pacman", "noise"])
    parser.add_argument("--reverb-python", type=Path, help="without it, Reverb is left out")
    parser.add_argument("--recordings", type=Path, help="a folder that keeps the play for reuse")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed repeat")
    options = parser.parse_args()
    for game in options.games:
        print(game, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.recordings or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            measure(str(workloads.record(game, options.rows, folder).resolve()), options)


if __name__ == "__main__":
    main()
