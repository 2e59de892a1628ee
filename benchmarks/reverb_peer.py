"""Runs Reverb's side of the benchmarks, under the Python of Reverb's own environment.

Each line of standard input is a JSON call `[method, *arguments]`, which one line answers.
"""

import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import reverb  # type: ignore[import-not-found]
import tensorflow as tf  # type: ignore[import-untyped]
from numpy.typing import NDArray

from benchmarks import workloads
from benchmarks.workloads import ALPHA, BATCH_SIZE, BETA


class Peer:
    """A Reverb server with one prioritized table. Each method returns rows a second."""

    def __init__(self, recording: str | None, capacity: int) -> None:
        self._recording, self._rng = recording, np.random.default_rng(0)
        (example,) = _pack(next(workloads.blocks(recording, 1)))
        table = reverb.Table(
            "replay",
            sampler=reverb.selectors.Prioritized(ALPHA),
            remover=reverb.selectors.Fifo(),
            max_size=capacity,
            rate_limiter=reverb.rate_limiters.MinSize(1),
            signature={"row": tf.TensorSpec(example.shape, tf.uint8)},
        )
        self._server = reverb.Server([table])
        self._client = self._server.localhost_client()
        self._learner = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def insert(self, rows: int) -> float:
        started = time.perf_counter()
        with self._client.trajectory_writer(num_keep_alive_refs=1) as writer:
            for block in workloads.blocks(self._recording, rows):
                packed = _pack(block)
                errors = workloads.priorities(self._rng, len(packed))
                for row, priority in zip(packed, errors.tolist(), strict=True):
                    writer.append({"row": row})
                    writer.create_item("replay", priority, {"row": writer.history["row"][-1]})
                writer.flush()
        return rows / (time.perf_counter() - started)

    def train(self, seconds: float) -> float:
        """Trains from another process, as with any replay that processes share."""
        return self._learner.submit(_train, self._client.server_address, seconds).result()

    def train_in_process(self, seconds: float) -> float:
        """Trains in the server's process, where Reverb reads its table directly, without gRPC."""
        return _train(self._client.server_address, seconds)


def _train(address: str, seconds: float) -> float:
    client, rng = reverb.Client(address), np.random.default_rng(0)
    dataset = reverb.TrajectoryDataset.from_table_signature(
        address, "replay", max_in_flight_samples_per_worker=2 * BATCH_SIZE
    )
    batches = dataset.batch(BATCH_SIZE).prefetch(2).as_numpy_iterator()

    def step() -> None:
        info = next(batches).info
        _weights = (info.probability.min() / info.probability) ** BETA
        errors = workloads.priorities(rng, BATCH_SIZE).tolist()
        client.mutate_priorities("replay", dict(zip(info.key.tolist(), errors, strict=True)))

    return workloads.rate(step, seconds)


def _pack(block: workloads.Rows) -> NDArray[np.uint8]:
    """Packs each row into one column, which is Reverb's fastest form. No unpacking is timed."""
    return np.hstack([values.reshape(len(values), -1).view(np.uint8) for values in block.values()])


def main() -> None:
    peer = Peer(*json.loads(sys.argv[1]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
