"""Reads chunks, and chosen rows out of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.replay.codec import Codec
from pipeline.replay.layout import Layout, row_keys
from pipeline.replay.schema import Rows
from pipeline.store.connection import Store
from pipeline.store.scripts import Script

_CHUNK = Script(__file__, "chunk")

# The server builds a whole reply in its own memory, and serves no one else meanwhile.
_CALL_FRAMES = 2048


@dataclass(frozen=True)
class Picked:
    """Rows read but not yet decoded. The arrays agree in their leading axes."""

    keys: NDArray[np.int64]
    masses: NDArray[np.float32]
    records: NDArray[Any]
    """Opaque bytes, which numpy copies several times as fast as structured values."""
    frames: Sequence[bytes] = ()
    places: NDArray[np.intp] | None = None
    """Where each row's frames are in `frames`."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> "Picked":
        places = None if self.places is None else self.places[index]
        return Picked(
            self.keys[index], self.masses[index], self.records[index], self.frames, places
        )

    def decode(self, codec: Codec) -> Rows:
        return codec.decode(self.records.view(codec.record), self.frames, self.places)

    @staticmethod
    def join(parts: Sequence["Picked"]) -> "Picked":
        if len(parts) == 1:
            return parts[0]
        frames: list[bytes] = []
        places = []
        for part in parts:
            if part.places is not None:
                places.append(part.places + len(frames))
                frames += part.frames
        return Picked(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.masses for part in parts]),
            np.concatenate([part.records for part in parts]),
            frames,
            np.concatenate(places) if places else None,
        )


class Chunks:
    """Chunks of one shard, as read. One that has been evicted has no mass at all."""

    def __init__(self, store: Store, layout: Layout, shard: int, ids: Sequence[bytes]) -> None:
        self._store, self._layout, self._shard, self._ids = store, layout, shard, ids
        keys = layout.shards[shard]
        # Masses first: the tail only grows, so each mass then has its record.
        masses, records = store.calls([("HMGET", keys.masses, *ids), ("HMGET", keys.rows, *ids)])
        for index in [index for index, chunk in enumerate(records) if chunk is None]:
            records[index] = store.run(_CHUNK, [keys.state, keys.rows, keys.tail], ids[index])
            if records[index] is None:
                masses[index] = None
        self.masses = mass_table(masses, layout.chunk_rows)
        width = layout.codec.record.itemsize
        self._records = _table(records, np.dtype(f"V{width}"), layout.chunk_rows)

    def pick(self, chunks: NDArray[np.intp], slots: NDArray[np.intp]) -> Picked:
        """The rows at these places, less those along the first axis that are gone by now."""
        codec = self._layout.codec
        ids = np.array([int(chunk_id) for chunk_id in self._ids])
        flat = chunks * self._layout.chunk_rows + slots
        keys, records = row_keys(self._shard, ids[chunks], slots), self._records.take(flat)
        if not (codec.has_frames and len(keys)):
            return Picked(keys, self.masses.take(flat), records)
        numbers = codec.frame_numbers(records.view(codec.record))
        wanted, places = np.unique(chunks[..., None] << 32 | numbers, return_inverse=True)
        fields = [b"%s:%d" % (self._ids[code >> 32], code & 0xFFFFFFFF) for code in wanted.tolist()]
        frames = self._read_frames(fields)
        picked = Picked(keys, self.masses.take(flat), records, frames, places)
        gone = np.array([frame is None for frame in frames])
        return picked[~gone[places].reshape(len(keys), -1).any(axis=1)]

    def _read_frames(self, fields: Sequence[bytes]) -> list[Any]:
        key, frames = self._layout.shards[self._shard].rows, []
        for first in range(0, len(fields), _CALL_FRAMES):
            frames += self._store.call("HMGET", key, *fields[first : first + _CALL_FRAMES])
        return frames


def mass_table(chunks: Sequence[bytes | None], chunk_rows: int) -> NDArray[np.float32]:
    """One line for each chunk, with 0 in the slots that hold no row."""
    return _table(chunks, np.dtype("<f4"), chunk_rows)


def _table(chunks: Sequence[bytes | None], dtype: np.dtype[Any], chunk_rows: int) -> NDArray[Any]:
    size = chunk_rows * dtype.itemsize
    joined = b"".join([(chunk or b"").ljust(size, b"\0") for chunk in chunks])
    return np.frombuffer(joined, dtype).reshape(len(chunks), chunk_rows)
