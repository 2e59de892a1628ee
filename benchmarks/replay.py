"""Compares `Replay` with Reverb and cpprb on rows of 80 bytes, in batches of 512.

Needs `pip install cpprb`. Reverb needs Linux, and a Python 3.11 environment of its own with
`dm-reverb==0.14.0`, `tensorflow-cpu==2.14.*` and `numpy<2`.
"""

import argparse
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.contenders import Cpprb, Ours, Reverb, in_turns, ours
from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables


def measure(options: argparse.Namespace) -> Iterator[Line]:
    """Yields a line for each timed repeat, and for the memory of each of our two replays."""
    rows, repeats, seconds = options.rows, options.repeats, options.seconds
    with ExitStack() as stack:
        small = stack.enter_context(ours(None, rows))
        large = stack.enter_context(ours(None, 10 * rows))
        peers: dict[str, Cpprb | Reverb] = {"cpprb": Cpprb(rows)}
        if options.reverb_python:
            peers["Reverb"] = stack.enter_context(
                closing(Reverb(options.reverb_python, None, rows))
            )

        def settle() -> None:
            small.settle()
            large.settle()

        def timed(work: str, trials: dict[str, Callable[[], float]]) -> Iterator[Line]:
            for name, rate in in_turns(trials, repeats, settle):
                yield {"work": work, "contender": name, "rows_per_second": rate}

        everyone: dict[str, Ours | Cpprb | Reverb] = {"ours": small, **peers}
        fills = {name: partial(each.insert, rows // repeats) for name, each in everyone.items()}
        yield from timed("insert", fills)
        large.insert(10 * rows)
        settle()
        for count, replay in ((rows, small), (10 * rows, large)):
            yield {"work": "memory", "rows": count, "bytes_per_row": replay.bytes_per_row()}

        trials: dict[str, Callable[[], float]] = {
            "stream": partial(small.train, seconds),
            "stream, 10 x the rows": partial(large.train, seconds),
            **{name: partial(peer.train, seconds) for name, peer in peers.items()},
            "stream, look-ahead 4": partial(small.train, seconds, look_ahead=4),
            "sample": partial(small.train_by_sample, seconds),
        }
        if isinstance(reverb := peers.get("Reverb"), Reverb):
            trials["Reverb, in process"] = partial(reverb.train_in_process, seconds)
        yield from timed("train", trials)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--reverb-python", type=Path, help="without it, Reverb is left out")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed repeat")
    options = parser.parse_args()
    if not options.journal.lines:
        for line in list(measure(options)):  # Only a whole set of turns is stored.
            options.journal.add(line)
    print_tables("replay", options.journal)


if __name__ == "__main__":
    main()
