"""Wraps each replay under comparison in one interface, and times them in turn.

`insert` and `train` return rows per second. A training step samples a batch with its importance
weights, and writes new priorities back.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import ALPHA, BATCH_SIZE, BETA, rate
from replayflow import Replay
from replayflow.pipeline.replay.table import Batch
from replayflow.pipeline.services.workspace import Workspace


class Ours:
    """`Replay` on an embedded Redis of its own, whose append-only file is on."""

    def __init__(self, workspace: Workspace, replay: Replay, recording: str | None) -> None:
        self._store, self._replay, self._recording = workspace.store, replay, recording
        self._rng = np.random.default_rng(0)
        self._empty_bytes = self._used_bytes()

    def insert(self, rows: int) -> float:
        started = time.perf_counter()
        for block in workloads.blocks(self._recording, rows):
            self._replay.add(block, workloads.priorities(self._rng, len(block["action"])))
        return rows / (time.perf_counter() - started)

    def train(self, seconds: float, look_ahead: int = 16) -> float:
        batches: Any = self._replay.stream(BATCH_SIZE, BETA, look_ahead=look_ahead)
        with closing(batches):
            return rate(lambda: self._write_back(next(batches)), seconds)

    def train_by_sample(self, seconds: float) -> float:
        return rate(lambda: self._write_back(self._replay.sample(BATCH_SIZE, BETA)), seconds)

    def bytes_per_row(self) -> float:
        """The memory per row, counting all that the server has allocated since it was empty."""
        return (self._used_bytes() - self._empty_bytes) / len(self._replay)

    def settle(self) -> None:
        """Waits for a rewrite of the append-only file, which would slow the next contender."""
        while self._store.call("INFO", "persistence")["aof_rewrite_in_progress"]:
            time.sleep(0.05)

    def _used_bytes(self) -> int:
        return int(self._store.memory()[""]["used_memory"])

    def _write_back(self, batch: Batch) -> None:
        self._replay.update_priorities(batch.keys, workloads.priorities(self._rng, BATCH_SIZE))


@contextmanager
def ours(recording: str | None, capacity: int) -> Iterator[Ours]:
    """Yields our contender, with an empty replay in a new home."""
    example = next(workloads.blocks(recording, 1))
    schema = {name: (values.shape[1:], values.dtype) for name, values in example.items()}
    with (
        tempfile.TemporaryDirectory() as home,
        Workspace(home=home, create=True) as workspace,
        Replay.create(
            "bench", schema, capacity=capacity, alpha=ALPHA, url=workspace.store.url, seed=0
        ) as replay,
    ):
        yield Ours(workspace, replay, recording)


class Cpprb:
    """cpprb's prioritized buffer, which lives in this process and keeps nothing on disk."""

    def __init__(self, capacity: int) -> None:
        import cpprb  # type: ignore[import-untyped]

        example = next(workloads.blocks(None, 1))
        fields = {k: {"shape": v.shape[1:] or 1, "dtype": v.dtype} for k, v in example.items()}
        self._buffer = cpprb.PrioritizedReplayBuffer(capacity, fields, alpha=ALPHA)
        self._rng = np.random.default_rng(0)

    def insert(self, rows: int) -> float:
        started = time.perf_counter()
        for block in workloads.blocks(None, rows):
            errors = workloads.priorities(self._rng, len(block["action"]))
            self._buffer.add(**block, priorities=errors)
        return rows / (time.perf_counter() - started)

    def train(self, seconds: float) -> float:
        def step() -> None:
            indexes = self._buffer.sample(BATCH_SIZE, BETA)["indexes"]
            self._buffer.update_priorities(indexes, workloads.priorities(self._rng, BATCH_SIZE))

        return rate(step, seconds)


class Reverb:
    """Reverb's server and client, run by another Python. It keeps nothing on disk as it runs."""

    def __init__(self, python: Path, recording: str | None, capacity: int) -> None:
        libraries = subprocess.check_output(
            [python, "-c", "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"], text=True
        )
        # Reverb listens on every interface, so it gets a network that has only loopback.
        isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [*isolated, python, "-m", "benchmarks.reverb_peer", json.dumps([recording, capacity])],
            cwd=Path(__file__).parent.parent,
            env={**os.environ, "LD_LIBRARY_PATH": libraries.strip()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def insert(self, rows: int) -> float:
        return self._call("insert", rows)

    def train(self, seconds: float) -> float:
        return self._call("train", seconds)

    def train_in_process(self, seconds: float) -> float:
        return self._call("train_in_process", seconds)

    def close(self) -> None:
        self._process.communicate()  # It ends, with its learner, at the end of its input.
        self._log.close()

    def _call(self, *call: object) -> float:
        assert self._process.stdin is not None and self._process.stdout is not None
        print(json.dumps(call), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            self._log.seek(0)
            raise SystemExit(f"Reverb's process ended:\n{self._log.read()[-2000:]}")
        return float(answer)


def in_turns(
    trials: Mapping[str, Callable[[], float]], repeats: int, settle: Callable[[], None]
) -> Iterator[tuple[str, int]]:
    """Repeats each of `trials`, and yields its name and its rate each time.

    The trials take turns, so that a busy moment of the machine falls on all alike. `settle` is
    called before each.
    """
    for _ in range(repeats):
        for name, trial in trials.items():
            settle()
            yield name, round(trial())
