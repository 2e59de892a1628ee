"""Measures the memory and speed of `Replay` on Atari transitions, beside Reverb.

Needs the `atari` extra, and for Reverb what `benchmarks.replay` describes.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import workloads
from benchmarks.contenders import Reverb, in_turns, ours
from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables


def measure(game: str, options: argparse.Namespace) -> Line:
    """Measures our memory, and each contender's rows a second, on a recording of one game."""
    with ExitStack() as stack:
        folder = options.recordings or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        recording = str(workloads.record(game, options.rows, folder).resolve())
        replay = stack.enter_context(ours(recording, options.rows))
        inserts = {"ours": round(replay.insert(options.rows))}
        replay.settle()
        size, rates = replay.bytes_per_row(), defaultdict(list)
        trials: dict[str, Callable[[], float]] = {"stream": partial(replay.train, options.seconds)}
        if options.reverb_python:
            reverb = Reverb(options.reverb_python, recording, options.rows)
            stack.enter_context(closing(reverb))
            inserts["Reverb"] = round(reverb.insert(options.rows))
            trials["Reverb"] = partial(reverb.train, options.seconds)
            trials["Reverb, in process"] = partial(reverb.train_in_process, options.seconds)
        for name, rate in in_turns(trials, options.repeats, replay.settle):
            rates[name].append(rate)
    return {"rows": options.rows, "bytes_per_row": size, "insert": inserts, "train": rates}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("games", nargs="*", default=["pong", "ms_pacman", "noise"])
    parser.add_argument("--reverb-python", type=Path, help="without it, Reverb is left out")
    parser.add_argument("--recordings", type=Path, help="a folder that keeps the play for reuse")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed repeat")
    options = parser.parse_args()
    for game in options.games:
        options.journal.once(partial(measure, game, options), name=game)
    print_tables("frames", options.journal)


if __name__ == "__main__":
    main()
