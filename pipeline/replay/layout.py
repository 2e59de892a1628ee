"""A replay's layout, which is all that is fixed when it is made, and the format of row keys."""

import itertools
import json
import secrets
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError, NoRoomError
from replayflow.pipeline.replay.codec import Codec, frame_axes
from replayflow.pipeline.replay.schema import Field, read_schema, row_bytes
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import REPLAY_FORMAT, RunKeys, ShardKeys, check_format
from replayflow.pipeline.store.scripts import Script

_CLAIM = Script(__file__, "claim")

# From its highest bits down, a row's key is its shard (8 bits), chunk id (49) and slot (6).
SLOT_BITS = 6
SHARD_SHIFT = 55
_CHUNK_BYTES = 1 << 15
_CHUNK_FRAME_BYTES = 2 * limits.ROW_BYTES
OVERHEAD_BYTES_PER_ROW = 25
"""About what Redis needs for a row beside its record: its mass, and a share of its chunk."""

COUNTERS = ("inserted", "evicted", "sampled", "stale_updates", "env_steps")


def row_keys(shard: int, chunk_ids: Any, slots: Any) -> NDArray[np.int64]:
    """The keys of the rows at `slots` of the chunks `chunk_ids`. The two arrays broadcast."""
    return np.asarray(shard << SHARD_SHIFT | chunk_ids << SLOT_BITS | slots, np.int64)


def chunk_ids(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The id of the chunk that holds each row."""
    return (keys & ((1 << SHARD_SHIFT) - 1)) >> SLOT_BITS


def chunk_time(ids: NDArray[np.int64]) -> NDArray[np.float64]:
    """The Unix time, by Redis's clock, at which each chunk was begun."""
    return np.asarray(ids / 128_000 + 1_577_836_800)


@dataclass(frozen=True)
class Layout:
    """Everything about a replay that never changes. It is stored in Redis as JSON."""

    format: int
    name: str
    id: str
    """A random part of each shard's keys, which tells this replay from others of the same name."""
    fields: dict[str, Field]
    frames: dict[str, int | None]
    """The fields that are stored as frames, each with the axis that it is cut along."""
    capacity: int
    alpha: float
    chunk_rows: int
    """The most rows that a chunk holds."""
    tags: list[str]
    """Each shard's hash tag, which decides the primary of a cluster that holds the shard."""

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.fields, self.frames)

    @cached_property
    def shards(self) -> list[ShardKeys]:
        """The Redis keys of each shard."""
        return [ShardKeys.of(tag, self.id) for tag in self.tags]

    @classmethod
    def plan(
        cls,
        store: Store,
        name: str,
        schema: Mapping[str, Any],
        capacity: int,
        alpha: float,
        shards: int | None = None,
        frame_bytes: int | None = None,
        padded: Collection[str] = (),
    ) -> Self:
        """Checks the arguments, and plans a layout that the server has room for. It stores nothing.

        `frame_bytes` is what a row's frames take once they are compressed, if that is known.
        `padded` names the fields that are mostly zeros.
        """
        fields = read_schema(schema)
        capacity = whole_number("capacity", capacity, limits.CAPACITY_ROWS)
        if not (isinstance(alpha, Real) and 0 <= alpha <= 1):
            raise InputError(f"alpha must be from 0 to 1; got {alpha!r}.")
        memory = store.memory()
        count = min(len(memory), capacity) if shards is None else shards
        count = whole_number("shards", count, min(limits.SHARDS, capacity))
        frames = frame_axes(fields, padded)
        layout = cls(
            format=REPLAY_FORMAT,
            name=name,
            id=secrets.token_hex(6),
            fields=fields,
            frames=frames,
            capacity=capacity,
            alpha=float(alpha),
            chunk_rows=_chunk_rows(capacity // count, fields, Codec(fields, frames)),
            tags=_spread_tags(store, name, count, len(memory)),
        )
        layout._check_servers(store, memory, frame_bytes)
        return layout

    @classmethod
    def load(cls, store: Store, name: str) -> Self | None:
        """Reads the layout of the replay `name`, or returns None if there is no such replay."""
        text = store.call("GET", cls._key(name))
        if text is None:
            return None
        stored = json.loads(text)
        check_format(name, stored.get("format"), REPLAY_FORMAT)
        fields = {
            key: Field(tuple(shape), dtype) for key, (shape, dtype) in stored["fields"].items()
        }
        return cls(**{**stored, "fields": fields})

    def save(self, store: Store, run_id: str = "") -> None:
        """Stores the layout and its empty shards, unless the name is taken.

        A replay that belongs to a run is given that run's id, since the two share their name.
        """
        for index, shard in enumerate(self.shards):
            state = dict.fromkeys((*COUNTERS, "head_evicted", "last_id", "fence"), 0)
            state["capacity"] = self._shard_capacity(index)
            state["chunk_rows"] = self.chunk_rows
            state["record_bytes"] = self.codec.record.itemsize
            store.call("HSET", shard.state, *itertools.chain(*state.items()))
        keys = [self._key(self.name), RunKeys(self.name).run]
        if not store.run(_CLAIM, keys, json.dumps(asdict(self)), run_id):
            self._delete_shards(store)
            raise InputError(
                f"The name {self.name!r} is taken. Open that replay, delete it, or choose another."
            )

    def delete(self, store: Store) -> None:
        """Deletes the replay, and its run's demonstrations if there are any."""
        self._delete_shards(store)
        if Layout.load(store, self.name) == self:
            if (demos := DemoLayout.load(store, self.name)) is not None:
                demos._delete_shards(store)
            keys = RunKeys(self.name)
            store.call("UNLINK", keys.replay, keys.demos)

    @staticmethod
    def _key(name: str) -> str:
        return RunKeys(name).replay

    def _shard_capacity(self, index: int) -> int:
        return len(range(index, self.capacity, len(self.shards)))

    def _delete_shards(self, store: Store) -> None:
        for shard in self.shards:
            store.call("UNLINK", *shard.stored())

    def _check_servers(
        self, store: Store, memory: Mapping[str, Mapping[str, Any]], frame_bytes: int | None
    ) -> None:
        """Refuses a server that may evict keys, or that has no room for its shards.

        If the rows fit only provided that their frames compress, it warns.
        """
        each = self.codec.record.itemsize + OVERHEAD_BYTES_PER_ROW + (frame_bytes or 0)
        # Each field brings one new frame a row, unless it is another field one step later.
        uncompressed = sum(
            self.fields[name].nbytes // self.codec.record[name].shape[0]
            for name in self.frames
            if name.removeprefix("next_") not in self.frames.keys() - {name}
        )
        for server, count in Counter(store.primary_of(s.state) for s in self.shards).items():
            about = memory[server]
            if str(about.get("maxmemory_policy")).startswith("allkeys"):
                raise InputError(
                    f"Redis has maxmemory-policy {about['maxmemory_policy']}, which silently drops "
                    "keys when memory is short. Set it to noeviction, or use another server."
                )
            if not (limit := memory_limit(about)):
                continue
            free, rows = limit - about["used_memory"], self.capacity * count // len(self.shards)
            remedy = (
                f"but Redis has {max(free, 0) / 1e6:,.1f} MB free. "
                "Lower the capacity, or give Redis more memory."
            )
            if rows * each > free:
                raise (NoRoomError if rows * each <= limit else InputError)(
                    f"A capacity of {rows:,} rows of {each:,} bytes needs "
                    f"{rows * each / 1e6:,.1f} MB, {remedy}"
                )
            if frame_bytes is None and rows * (each + uncompressed) > free:
                warnings.warn(
                    f"If its frames do not compress, a capacity of {rows:,} rows needs at least "
                    f"{rows * (each + uncompressed) / 1e6:,.1f} MB, {remedy}",
                    stacklevel=4,
                )


class DemoLayout(Layout):
    """The layout of a run's demonstrations, which are a second replay that never evicts.

    Its `capacity` is only the number of rows that were expected, and sets no limit.
    """

    @staticmethod
    def _key(name: str) -> str:
        return RunKeys(name).demos

    def _shard_capacity(self, index: int) -> int:
        return limits.CAPACITY_ROWS


def memory_limit(about: Mapping[str, Any]) -> int:
    """The bytes that a server may use, according to its `INFO memory`, or 0 if it does not say."""
    return int(about.get("maxmemory") or about.get("total_system_memory") or 0)


def whole_number(name: str, value: Any, most: int) -> int:
    """Returns `value` as an int, and refuses it unless it is whole and from 1 to `most`.

    A float such as 1e6 is accepted. `name` is what the error calls the value.
    """
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 1 <= float(value) <= most
        or value % 1
    ):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}.")
    return int(float(value))


def _chunk_rows(capacity: int, fields: Mapping[str, Field], codec: Codec) -> int:
    """Chooses the rows in a chunk: up to 64, and near that the count that wastes least memory."""
    record_bytes = codec.record.itemsize
    most = max(1, min(1 << SLOT_BITS, capacity // 16, _CHUNK_BYTES // record_bytes))
    if codec.has_frames:
        # The frames that a longer chunk shares outweigh any rounding.
        return min(most, _CHUNK_FRAME_BYTES // row_bytes(fields))
    return min(
        range(most, most * 3 // 4, -1),
        key=lambda rows: (_allocated(rows * record_bytes) + _allocated(rows * 4) + 200) / rows,
    )


def _allocated(string_bytes: int) -> int:
    """The bytes that Redis allocates for a string of `string_bytes`.

    Redis adds a header to each string, and jemalloc rounds up to one of four sizes in each
    doubling.
    """
    size = string_bytes + (4 if string_bytes < 256 else 6)
    step = max(16, 1 << max((size - 1).bit_length() - 3, 0))
    return -(-size // step) * step


def _spread_tags(store: Store, name: str, count: int, primaries: int) -> list[str]:
    """Finds `count` hash tags that give each primary an even share of the shards."""
    if count == 1:
        return [name]
    tags: list[str] = []
    held: Counter[str] = Counter()
    for number in range(100_000):
        tag = f"{name}/{number}"
        owner = store.primary_of(f"{{{tag}}}")
        if held[owner] <= len(tags) // primaries:
            held[owner] += 1
            tags.append(tag)
            if len(tags) == count:
                return tags
    raise InputError("Could not spread the shards: a primary of the cluster owns no slots.")
