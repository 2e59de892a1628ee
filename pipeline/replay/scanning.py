"""Reads a whole replay, oldest first and a block at a time, to inspect, export or copy it."""

import heapq
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.replay.codec import Codec
from replayflow.pipeline.replay.fetching import Chunks, EncodedRows
from replayflow.pipeline.replay.layout import chunk_ids, chunk_time, row_keys
from replayflow.pipeline.replay.priorities import to_priorities
from replayflow.pipeline.replay.schema import Field, Rows, row_bytes
from replayflow.pipeline.replay.table import Counters, Table
from replayflow.pipeline.store.keys import RunKeys

_BLOCK_BYTES = 1 << 23
_BLOCK_CHUNKS = 512
_QUANTILE_ROWS = 1 << 20


def block_rows(fields: Mapping[str, Field]) -> int:
    """The number of rows with these fields to hold in memory at once."""
    return max(1, _BLOCK_BYTES // row_bytes(fields))


def blocks(table: Table) -> Iterator[tuple[Rows, NDArray[np.float64]]]:
    """Yields all of a replay's rows with their priorities, or else ends in an error.

    A replay that is being written may evict rows before they are reached. The rows that took their
    place are then read too, so that there are never fewer than the replay held at the start.
    """
    layout, before = table.layout, _counters(table)
    require_loaded(table)
    last_keys, size, count, most = [-1] * len(layout.shards), before.size, 0, None
    while True:
        for unread in rows_after(table, last_keys):
            encoded = unread if most is None else unread[: most - count]
            yield encoded.decode(layout.codec), to_priorities(encoded.masses, layout.alpha)
            if (count := count + len(encoded)) == most:
                break
        after = _counters(table)
        if count >= size:
            return
        if after.size < size:
            raise SupersededError(
                f"The replay {layout.name!r} was emptied while it was being read."
            )
        if after.inserted == before.inserted:
            raise InputError(
                f"The replay {layout.name!r} is damaged: it counts {size:,} rows, but Redis has "
                f"only {count:,} of them."
            )
        before, most = after, size


def require_loaded(table: Table) -> None:
    """Refuses the replay of a run that has not yet stored all the rows that it begins with."""
    name = table.layout.name
    record = table.store.call("HGET", RunKeys(name).run, "record")
    if record is not None and not json.loads(record).get("ready"):
        raise InputError(
            f"The run {name!r} has only a part of its first rows: it is still loading them, or was "
            "interrupted while it did. Wait for it, or delete it and train again."
        )


def inspect(table: Table) -> dict[str, Any]:
    """Measures a replay's size, counters and memory, and the spread of its priorities and ages."""
    store, layout, counters = table.store, table.layout, _counters(table)
    stride = counters.size // _QUANTILE_ROWS + 1
    priorities, times = _Spread(stride), _Spread(stride)
    for keys_of_rows, masses in stored_masses(table):
        priorities.add(to_priorities(masses, layout.alpha))
        times.add(np.maximum(store.now() - chunk_time(chunk_ids(keys_of_rows)), 0))
    demos = table.demos()
    shards = layout.shards + (demos.layout.shards if demos else [])
    keys = [key for shard in shards for key in shard.stored()]
    figures = {
        "size": counters.size,
        **({"demos": _counters(demos).size} if demos else {}),
        "capacity": layout.capacity,
        "inserted": counters.inserted,
        "sampled": counters.sampled,
        "evicted": counters.evicted,
        "stale_updates": counters.stale_updates,
        "bytes": store.memory_usage(keys),
        "alpha": layout.alpha,
        "shards": len(layout.shards),
        "priority": priorities.summary(),
        "age_seconds": times.summary(),
    }
    _counters(table)  # This raises if the replay was deleted while it was being measured.
    return figures


def _counters(table: Table) -> Counters:
    """The replay's counters. It raises if the replay was deleted, which looks like eviction."""
    try:
        return table.counters()
    except SupersededError:
        raise SupersededError(
            f"The replay {table.layout.name!r} was deleted while it was being read."
        ) from None


def rows_after(
    table: Table, last_keys: list[int], codec: Codec | None = None, stride: int = 1
) -> Iterator[EncodedRows]:
    """Yields the rows that are newer than `last_keys`, which has a key for each shard.

    It advances `last_keys` in place, so that the next call goes on from there. With `codec`, only
    that codec's fields can be decoded. With `stride`, only every `stride`-th chunk is read.
    """
    layout = table.layout
    chunks_at_once = min(max(block_rows(layout.fields) // layout.chunk_rows, 1), _BLOCK_CHUNKS)
    for shard, ids in _chunk_ids(table, chunks_at_once, stride):
        is_new = _keys_in(table, shard, ids) > last_keys[shard]
        if is_new.any():
            first = int(is_new.any(axis=1).argmax())
            chunks = Chunks(table.store, layout, shard, ids[first:])
            places = np.nonzero(is_new[first:] & (chunks.masses > 0))
            if len(encoded := chunks.fetch(*places, codec=codec)):
                last_keys[shard] = int(encoded.keys[-1])
                yield encoded


def stored_masses(table: Table) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """Yields the key and the mass of every row, without reading the rows."""
    for shard, ids in _chunk_ids(table, _BLOCK_CHUNKS):
        masses = Chunks(table.store, table.layout, shard, ids).masses
        yield _keys_in(table, shard, ids)[masses > 0], masses[masses > 0]


def _keys_in(table: Table, shard: int, ids: list[bytes]) -> NDArray[np.int64]:
    """The key of each slot of the chunks `ids`, in the shape (chunks, slots)."""
    numbers = np.array([int(chunk_id) for chunk_id in ids])
    return row_keys(shard, numbers[:, None], np.arange(table.layout.chunk_rows))


def _chunk_ids(table: Table, at_once: int, stride: int = 1) -> Iterator[tuple[int, list[bytes]]]:
    """Yields the ids of the chunks that exist now, oldest first, up to `at_once` of a shard."""
    orders = table.store.calls([("LRANGE", shard.order, 0, -1) for shard in table.layout.shards])
    by_shard = [zip(ids[::stride], itertools.repeat(shard)) for shard, ids in enumerate(orders)]
    merged = heapq.merge(*by_shard, key=lambda entry: int(entry[0]))
    for shard, entries in itertools.groupby(merged, key=lambda entry: entry[1]):
        while ids := [chunk_id for chunk_id, _ in itertools.islice(entries, at_once)]:
            yield shard, ids


class _Spread:
    """Sums up a stream of values.

    The least, the mean and the greatest are exact. The quantiles are those of every `stride`-th
    value.
    """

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
