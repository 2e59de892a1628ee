"""Checks that a replay's counters, rows, masses and scores agree, and repairs them if not.

Every script changes a shard in one step, so they normally do agree. The exception is a Redis that
has dropped a torn command from its append-only file: at a later start, it applies only the first
part of that script's writes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.layout import DemoLayout, Layout
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import ShardKeys
from replayflow.pipeline.store.scripts import Script

_AUDIT = Script(__file__, "audit")
_MEND = Script(__file__, "mend")

_CALL_CHUNKS = 2000
_SCORE_TOLERANCE = 1e-6
_TRIES = 3


def mend(store: Store, name: str) -> list[str]:
    """Checks and repairs each shard of the replay `name`, and of its demonstrations.

    It returns a note for each shard that it repaired or could not check, and raises `InputError` if
    one is damaged beyond repair.
    """
    layouts = filter(None, (Layout.load(store, name), DemoLayout.load(store, name)))
    notes = (_mend_shard(store, layout, keys) for layout in layouts for keys in layout.shards)
    return [note for note in notes if note]


def _mend_shard(store: Store, layout: Layout, keys: ShardKeys) -> str:
    """Repairs one shard, reading it again if rows arrive meanwhile. Returns a note, or ""."""
    for _ in range(_TRIES):
        shard = _Shard(store, layout, keys)
        if shard.has_changed():
            continue
        commands = shard.repairs()
        if not commands:
            return ""
        places = {key: place for place, key in enumerate(keys.stored(), 1)}
        words = [w for name, key, *args in commands for w in (name, places[key], len(args), *args)]
        if store.run(_MEND, keys.stored(), shard.state["inserted"], *words):
            return (
                f"Mended the replay of {layout.name!r}, where Redis had applied part of a write: "
                f"a shard that counted {shard.counted_rows:,} rows holds {shard.kept_rows:,}."
            )
    return f"The replay of {layout.name!r} was not checked, since another program is adding rows."


class _Chunk(NamedTuple):
    """A summary of what is stored of one chunk."""

    id: int
    slots: int
    """The number of its masses, including those of evicted rows."""
    evicted: int
    total: float
    """The sum of its masses, which its `score` should equal."""
    score: float
    record_bytes: int
    is_readable: bool
    """Whether its masses are finite, and only the first ones, those of evicted rows, are 0."""


class _Shard:
    """A shard as it was read, with a summary of each chunk that any of its keys names."""

    def __init__(self, store: Store, layout: Layout, keys: ShardKeys) -> None:
        self._store, self._layout, self._keys = store, layout, keys
        self.state = store.fields(keys.state)
        order, scored, weighed, self._fields, self._tail_bytes = store.calls(
            [
                ("LRANGE", keys.order, 0, -1),
                ("ZRANGE", keys.scores, 0, -1),
                ("HKEYS", keys.masses),
                ("HKEYS", keys.rows),
                ("STRLEN", keys.tail),
            ]
        )
        self._order = list(map(int, order))
        named = {*order, *scored, *weighed, *(field.partition(b":")[0] for field in self._fields)}
        pages = _pages(sorted(map(int, named)))
        self._chunks = [chunk for ids in pages for chunk in self._read(ids)]
        self.counted_rows = self._number("inserted") - self._number("evicted")
        self.kept_rows = 0

    def has_changed(self) -> bool:
        """Whether rows were inserted since it was read, which would outdate its repairs."""
        return self._store.fields(self._keys.state).get("inserted") != self.state["inserted"]

    def repairs(self) -> list[tuple[Any, ...]]:
        """The Redis commands that make all the shard's keys agree. They drop no whole row."""
        keys, width = self._keys, self._layout.codec.record.itemsize
        if not all(chunk.is_readable for chunk in self._chunks):
            raise self._damaged("some of its priorities cannot be read")
        tail_id = self._open_tail()
        kept = self._kept(tail_id)
        self.kept_rows = sum(end - first for first, end in kept.values())
        if 2 * self.kept_rows < min(self.counted_rows, self._number("capacity")):
            raise self._damaged(f"a shard counts {self.counted_rows:,} rows, and most are gone")
        commands: list[tuple[Any, ...]] = []
        for chunk in self._chunks:
            if chunk.id not in kept:
                commands += [("ZREM", keys.scores, chunk.id), ("HDEL", keys.masses, chunk.id)]
                continue
            first, end = kept[chunk.id]
            is_scored = math.isclose(chunk.score, chunk.total, rel_tol=_SCORE_TOLERANCE)
            if (first, end) != (chunk.evicted, chunk.slots) or not is_scored:
                commands += self._with_masses(chunk.id, first, end)
            if chunk.id == tail_id and self._tail_bytes != end * width:
                commands.append(("SET", keys.tail, self._call("GET", keys.tail)[: end * width]))
            elif chunk.id != tail_id and chunk.record_bytes != end * width:
                records = self._call("HGET", keys.rows, chunk.id)[: end * width]
                commands.append(("HSET", keys.rows, chunk.id, records))
        if tail_id not in kept and (self._tail_bytes or "tail_server" in self.state):
            commands += [("SET", keys.tail, ""), ("HDEL", keys.state, "tail_server")]
        if len(kept) < len(self._chunks):
            strays = [field for field in self._fields if int(field.partition(b":")[0]) not in kept]
            commands += [("HDEL", keys.rows, *fields) for fields in _pages(strays)]
        if self._order != list(kept):
            commands.append(("DEL", keys.order))
            commands += [("RPUSH", keys.order, *ids) for ids in _pages(list(kept))]
        counters = {
            "inserted": self._number("evicted") + self.kept_rows,
            "head_evicted": next((first for first, _ in kept.values()), 0),
        }
        wrong = {name: value for name, value in counters.items() if value != self._number(name)}
        return commands + [("HSET", keys.state, *pair) for pair in wrong.items()]

    def _open_tail(self) -> int | None:
        """The id of the chunk whose records are in the key `tail`, or None if none is open."""
        last_id = self._number("last_id")
        is_closed = any(chunk.id == last_id and chunk.record_bytes for chunk in self._chunks)
        return last_id if "tail_server" in self.state and not is_closed else None

    def _kept(self, tail_id: int | None) -> dict[int, tuple[int, int]]:
        """The slots to keep, as `(first, end)` by chunk id, with the oldest chunk first.

        A row is kept if it has both a record and a mass, and fits the shard's capacity.
        """
        width, last_id = self._layout.codec.record.itemsize, self._number("last_id")
        room, kept = self._number("capacity"), {}
        for chunk in reversed(self._chunks):
            record_bytes = self._tail_bytes if chunk.id == tail_id else chunk.record_bytes
            end = min(chunk.slots, record_bytes // width)
            first = max(chunk.evicted, end - room)
            if chunk.id <= last_id and first < end:
                kept[chunk.id] = (first, end)
                room -= end - first
                if first:  # Rows leave oldest first, so all before this one have left.
                    break
        return dict(reversed(kept.items()))

    def _with_masses(self, chunk_id: int, first: int, end: int) -> list[tuple[Any, ...]]:
        """The commands that leave a chunk with masses only from slot `first` up to `end`."""
        masses = np.frombuffer(self._call("HGET", self._keys.masses, chunk_id), "<f4")[:end].copy()
        masses[:first] = 0
        return [
            ("HSET", self._keys.masses, chunk_id, masses.tobytes()),
            ("ZADD", self._keys.scores, sum(masses.tolist()), chunk_id),
        ]

    def _read(self, ids: Sequence[int]) -> Iterator[_Chunk]:
        keys, size = self._keys, 4 * self._layout.chunk_rows
        found = self._store.run(_AUDIT, [keys.scores, keys.masses, keys.rows], *ids)
        packed, scores, record_bytes = found[::3], map(float, found[1::3]), found[2::3]
        lengths = np.array([len(chunk) for chunk in packed])
        padded = b"".join(chunk[:size].ljust(size, b"\0") for chunk in packed)
        masses = np.frombuffer(padded, "<f4").reshape(len(ids), -1)
        slots, evicted = lengths // 4, lengths // 4 - np.count_nonzero(masses, axis=1)
        places = np.arange(masses.shape[1])
        is_row = (evicted[:, None] <= places) & (places < slots[:, None])
        is_right = np.where(is_row, np.isfinite(masses) & (masses > 0), masses == 0)
        readable = is_right.all(axis=1) & (lengths % 4 == 0) & (lengths <= size)
        totals = masses.sum(axis=1, dtype=np.float64)
        columns = (slots.tolist(), evicted.tolist(), totals.tolist(), scores, record_bytes)
        return map(_Chunk, ids, *columns, readable.tolist())

    def _number(self, field: str) -> int:
        if field not in self.state:
            raise self._damaged("a shard has lost its counters")
        return int(self.state[field])

    def _call(self, *command: Any) -> bytes:
        return self._store.call(*command) or b""

    def _damaged(self, finding: str) -> InputError:
        return InputError(
            f"The replay of {self._layout.name!r} is damaged: {finding}. Restore Redis's files "
            "from a copy. The run's weights can still be evaluated and exported."
        )


def _pages(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Cuts `items` into pieces that are small enough for one Redis call."""
    return (items[first : first + _CALL_CHUNKS] for first in range(0, len(items), _CALL_CHUNKS))
