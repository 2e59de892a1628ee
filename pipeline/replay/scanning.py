"""Reads a whole replay, oldest first and a block at a time: to inspect, export or copy it."""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.replay.fetching import Chunks, mass_table
from pipeline.replay.layout import chunk_time
from pipeline.replay.priorities import to_priorities
from pipeline.replay.schema import Field, Rows, row_bytes
from pipeline.replay.table import Table

_BLOCK_BYTES = 1 << 23
_BLOCK_CHUNKS = 512
_QUANTILE_ROWS = 1 << 20


def block_rows(fields: Mapping[str, Field]) -> int:
    """How many rows to hold in memory at once."""
    return max(1, _BLOCK_BYTES // row_bytes(fields))


def blocks(table: Table) -> Iterator[tuple[Rows, NDArray[np.float64]]]:
    """Rows with their priorities. Those evicted before they are reached are left out."""
    layout = table.layout
    chunks_at_once = min(max(block_rows(layout.fields) // layout.chunk_rows, 1), _BLOCK_CHUNKS)
    for shard, ids in _chunk_ids(table, chunks_at_once):
        chunks = Chunks(table.store, layout, shard, ids)
        picked = chunks.pick(*np.nonzero(chunks.masses))
        if len(picked):
            yield picked.decode(layout.codec), to_priorities(picked.masses, layout.alpha)


def inspect(table: Table) -> dict[str, Any]:
    """Size, counters, memory, and the spread of priorities and ages."""
    store, layout, counters = table.store, table.layout, table.counters()
    stride = counters.size // _QUANTILE_ROWS + 1
    priorities, times = _Spread(stride), _Spread(stride)
    for shard, ids in _chunk_ids(table, _BLOCK_CHUNKS):
        packed = store.call("HMGET", layout.shards[shard].masses, *ids)
        masses = mass_table(packed, layout.chunk_rows)
        priorities.add(to_priorities(masses[masses > 0], layout.alpha))
        begun = chunk_time(np.array([int(chunk_id) for chunk_id in ids]))
        times.add(np.maximum(store.now() - begun, 0).repeat((masses > 0).sum(axis=1)))
    demos = table.demos()
    shards = layout.shards + (demos.layout.shards if demos else [])
    keys = [key for shard in shards for key in shard.stored()]
    return {
        "size": counters.size,
        **({"demos": demos.counters().size} if demos else {}),
        "capacity": layout.capacity,
        "inserted": counters.inserted,
        "sampled": counters.sampled,
        "evicted": counters.evicted,
        "stale_updates": counters.stale_updates,
        "bytes": sum(store.call("MEMORY USAGE", key, "SAMPLES", 10_000) or 0 for key in keys),
        "alpha": layout.alpha,
        "shards": len(layout.shards),
        "priority": priorities.summary(),
        "age_seconds": times.summary(),
    }


def _chunk_ids(table: Table, at_once: int) -> Iterator[tuple[int, list[bytes]]]:
    """The chunks that are there now, in the order they were made, in runs of one shard."""
    orders = table.store.calls([("LRANGE", shard.order, 0, -1) for shard in table.layout.shards])
    by_shard = [zip(ids, itertools.repeat(shard)) for shard, ids in enumerate(orders)]
    merged = heapq.merge(*by_shard, key=lambda entry: int(entry[0]))
    for shard, entries in itertools.groupby(merged, key=lambda entry: entry[1]):
        while ids := [chunk_id for chunk_id, _ in itertools.islice(entries, at_once)]:
            yield shard, ids


class _Spread:
    """The exact least, mean and greatest value, and quantiles of every `stride`-th."""

    def __init__(self, stride: int) -> None:
        self._stride, self._count, self._total = stride, 0, 0.0
        self._least, self._greatest = math.inf, -math.inf
        self._kept: list[NDArray[np.float64]] = []

    def add(self, values: NDArray[np.float64]) -> None:
        self._kept.append(values[-self._count % self._stride :: self._stride].copy())
        self._count += len(values)
        self._total += float(values.sum())
        self._least = float(values.min(initial=self._least))
        self._greatest = float(values.max(initial=self._greatest))

    def summary(self) -> dict[str, float | None]:
        names = ("min", "p10", "median", "mean", "p90", "max")
        if not self._count:
            return dict.fromkeys(names)
        low, median, high = np.quantile(np.concatenate(self._kept), [0.1, 0.5, 0.9]).tolist()
        values = (self._least, low, median, self._total / self._count, high, self._greatest)
        return dict(zip(names, values, strict=True))
