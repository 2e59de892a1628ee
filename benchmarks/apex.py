"""Measures what an image row costs Redis, and works out what the load of Ape-X needs.

Costs are read from the server's own counters, over TCP and with infra/redis.conf, so they leave
out the client and any wait for a busy machine. Needs the `atari` extra.
"""

import itertools
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import workloads
from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from replayflow import Config, Replay
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.services.redis_binary import redis_server
from replayflow.pipeline.store.connection import Store

ROOT = Path(__file__).resolve().parents[1]

# Batches of 512 from a small replay would draw the same chunks again and again, and fetch each only
# once. Small batches spread as large ones do over a full replay, and look as far ahead.
BATCH_SIZE = 16
WEIGHT_READS = 100


class Cost(NamedTuple):
    """What one operation costs the server: CPU time, and network bytes in both directions."""

    cpu_seconds: float
    wire_bytes: float


@contextmanager
def new_server(folder: Path) -> Iterator[Store]:
    """Starts a Redis with the settings of infra/redis.conf, and yields a connection to it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # A rewrite of the file runs in a child, on another core, and would blur the memory figure.
    options = ("--port", str(port), "--dir", folder, "--auto-aof-rewrite-percentage", "0")
    command = [redis_server(), ROOT / "infra" / "redis.conf", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            with closing(Store.again(f"redis://127.0.0.1:{port}", 20, lambda: None)) as store:
                yield store
        finally:
            server.kill()


def cost_of(store: Store, work: Callable[[], object], count: int) -> Cost:
    """Runs `work`, which does `count` operations, and returns the cost of one."""

    def spent() -> Cost:
        info = store.call("INFO", "cpu", "stats")
        return Cost(
            info["used_cpu_user"] + info["used_cpu_sys"],
            info["total_net_input_bytes"] + info["total_net_output_bytes"],
        )

    before = spent()
    work()
    return Cost(*((new - old) / count for new, old in zip(spent(), before, strict=True)))


def measure_rows(store: Store, recording: str, rows: int) -> Line:
    """Measures a row's bytes in memory, and its costs going into a full replay and coming out."""
    example, rng = next(workloads.blocks(recording, 1)), np.random.default_rng(0)
    schema = {name: (values.shape[1:], values.dtype) for name, values in example.items()}

    def used_bytes() -> int:
        info = store.memory()[""]
        return int(info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"])

    def insert() -> None:
        for block in workloads.blocks(recording, rows):
            replay.add(block, workloads.priorities(rng, len(block["action"])))

    def train() -> None:
        for batch in itertools.islice(replay.stream(BATCH_SIZE), 2 * rows // BATCH_SIZE):
            replay.update_priorities(batch.keys, workloads.priorities(rng, BATCH_SIZE))

    with Replay.create("apex", schema, capacity=rows, url=store.url, seed=0) as replay:
        empty = used_bytes()
        insert()
        size = (used_bytes() - empty) / rows
        going_in, coming_out = cost_of(store, insert, rows), cost_of(store, train, 2 * rows)
    return {"rows": rows, "bytes": size, "in": going_in._asdict(), "out": coming_out._asdict()}


def measure_weights(store: Store) -> Line:
    """Measures one collector's read of the weights of examples/apex_atari.toml."""
    record = plan(Config.load(ROOT / "examples" / "apex_atari.toml", env="ALE/Pong-v5"))
    weights = torch_model(record.config, record.spaces).dump_weights()
    store.call("HSET", "weights", "data", weights)

    def read() -> None:
        for _ in range(WEIGHT_READS):
            store.call("HMGET", "weights", "data")

    return cost_of(store, read, WEIGHT_READS)._asdict()


def measure(name: str, rows: int) -> Line:
    """Measures a game's rows, or the weights, on a server of their own."""
    with tempfile.TemporaryDirectory() as folder, new_server(Path(folder)) as store:
        if name == "weights":
            return measure_weights(store)
        return measure_rows(store, str(workloads.record(name, rows, Path(folder))), rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("games", nargs="*", default=["pong", "ms_pacman", "noise"])
    parser.add_argument("--rows", type=int, default=10_240)
    options = parser.parse_args()
    for name in (*options.games, "weights"):
        options.journal.once(partial(measure, name, options.rows), name=name)
    print_tables("apex", options.journal)


if __name__ == "__main__":
    main()
