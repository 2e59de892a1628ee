"""A client's cache of the records of closed chunks, which never change."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.layout import Layout


class RecordCache:
    """Keeps chunks' records in one array of up to `most_bytes`, with a line for each chunk.

    Chunks leave in the order in which they came, as they do in the replay. The array takes memory
    only as it fills. A chunk's name is the key of its first row, which is never given twice.
    """

    def __init__(self, layout: Layout, most_bytes: int) -> None:
        record = np.dtype(f"V{layout.codec.record.itemsize}")
        whole_replay = layout.capacity // layout.chunk_rows + 2 * len(layout.shards)
        lines = min(most_bytes // (layout.chunk_rows * record.itemsize), whole_replay)
        self._records = np.empty((max(lines, 1), layout.chunk_rows), record)
        self._lines: dict[int, int] = {}
        self._owners: list[int] = []
        self._kept = 0
        self._lock = threading.Lock()  # A stream's thread shares the cache with `sample`.

    def take(
        self, names: list[int], chunks: NDArray[np.intp], slots: NDArray[np.intp]
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Looks up the record at each pair of `chunks`, which index `names`, and `slots`.

        It also returns which of `names` are not in the cache. Their records are meaningless.
        """
        with self._lock:
            lines = np.array([self._lines.get(name, -1) for name in names], np.intp)
            places = lines.clip(0)[chunks] * self._records.shape[1] + slots
            return self._records.take(places), lines < 0

    def keep(self, name: int, records: bytes) -> None:
        """Stores a closed chunk's records, in place of the oldest chunk's if the cache is full."""
        with self._lock:
            line = self._kept % len(self._records)
            if line < len(self._owners):
                self._lines.pop(self._owners[line], None)
            self._owners[line : line + 1] = [name]
            self._records[line].view(np.uint8).data[: len(records)] = records
            self._lines[name], self._kept = line, self._kept + 1
