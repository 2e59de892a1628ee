"""A client's copy of closed chunks' records, which never change."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.layout import Layout


class RecordCache:
    """The chunk that came first leaves first, as in the replay. It takes memory only as it fills.

    A chunk is known by the key of its first row, which is never given twice.
    """

    def __init__(self, layout: Layout, most_bytes: int) -> None:
        record = np.dtype(f"V{layout.codec.record.itemsize}")
        whole_replay = layout.capacity // layout.chunk_rows + 2 * len(layout.shards)
        lines = min(most_bytes // (layout.chunk_rows * record.itemsize), whole_replay)
        self._records = np.empty((max(lines, 1), layout.chunk_rows), record)
        self._lines: dict[int, int] = {}
        self._owners: list[int] = []
        self._kept = 0
        self._lock = threading.Lock()  # A stream's thread shares it with `sample`.

    def take(
        self, names: list[int], chunks: NDArray[np.intp], slots: NDArray[np.intp]
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The records at these places, and which chunks are missing, whose records are noise."""
        with self._lock:
            lines = np.array([self._lines.get(name, -1) for name in names], np.intp)
            places = lines.clip(0)[chunks] * self._records.shape[1] + slots
            return self._records.take(places), lines < 0

    def keep(self, name: int, records: bytes) -> None:
        with self._lock:
            line = self._kept % len(self._records)
            if line < len(self._owners):
                self._lines.pop(self._owners[line], None)
            self._owners[line : line + 1] = [name]
            self._records[line].view(np.uint8).data[: len(records)] = records
            self._lines[name], self._kept = line, self._kept + 1
