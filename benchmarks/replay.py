"""Compares `Replay` with Reverb and cpprb on rows of 80 bytes, in batches of 512.

Needs `pip install cpprb`. Reverb needs Linux, and a Python 3.11 environment of its own with
`dm-reverb==0.14.0`, `tensorflow-cpu==2.14.*` and `numpy<2`.
"""

import argparse
import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.contenders import Cpprb, Ours, Reverb, medians, ours
from benchmarks.release import released

RATIOS = [
    ("stream", "Reverb"),
    ("stream", "Reverb, in process"),
    ("stream", "cpprb"),
    ("stream, 10 x the rows", "stream"),
    ("sample", "Reverb"),
    ("sample", "the release's sample"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reverb-python", type=Path, help="without it, Reverb is left out")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="of each timed repeat")
    parser.add_argument("--out", type=Path, help="a .jsonl file, to which each rate is added")
    options = parser.parse_args()
    rows, repeats, seconds = options.rows, options.repeats, options.seconds

    def note(work: str, contender: str, rate: float) -> None:
        if options.out:
            with options.out.open("a") as file:
                result = {"work": work, "contender": contender, "rows_per_second": round(rate)}
                print(json.dumps(result), file=file)

    with ExitStack() as stack:
        release = stack.enter_context(released())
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

        print("Bulk inserts, one writer: rows/s, median (range)")
        everyone: dict[str, Ours | Cpprb | Reverb] = {"ours": small, **peers}
        fills = {name: partial(each.insert, rows // repeats) for name, each in everyone.items()}
        inserts = medians(fills, repeats, settle, partial(note, "insert"))
        large.insert(10 * rows)
        settle()
        print(f"Redis memory per row: {small.bytes_per_row():.1f} B")
        print(f"  with 10 x the rows: {large.bytes_per_row():.1f} B")

        print("Sample, fetch and write back: rows/s, median (range)")
        trials: dict[str, Callable[[], float]] = {
            "stream": partial(small.train, seconds),
            "stream, 10 x the rows": partial(large.train, seconds),
            **{name: partial(peer.train, seconds) for name, peer in peers.items()},
            "stream, look-ahead 4": partial(small.train, seconds, look_ahead=4),
            "sample": partial(small.train_by_sample, seconds),
            "the release's sample": partial(small.train_by_released_sample, seconds, release),
        }
        if isinstance(reverb := peers.get("Reverb"), Reverb):
            trials["Reverb, in process"] = partial(reverb.train_in_process, seconds)
        rates = medians(trials, repeats, settle, partial(note, "train"))

    print("Ratios")
    for first, second in RATIOS:
        if second in rates:
            print(f"  {first} / {second}: {rates[first] / rates[second]:.2f}")
    if "Reverb" in inserts:
        print(f"  inserts / Reverb's: {inserts['ours'] / inserts['Reverb']:.1f}")


if __name__ == "__main__":
    main()
