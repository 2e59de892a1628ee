"""Fetches chunks from Redis, and chosen rows out of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.cache import RecordCache
from replayflow.pipeline.replay.codec import Codec
from replayflow.pipeline.replay.layout import Layout, row_keys
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.scripts import Script

_CHUNK = Script(__file__, "chunk")


@dataclass(frozen=True)
class EncodedRows:
    """Rows that have been fetched but not yet decoded. All the arrays share their leading axes."""

    keys: NDArray[np.int64]
    masses: NDArray[np.float32]
    records: NDArray[Any]
    """The records as opaque bytes, which numpy copies much faster than structured values."""
    frames: Sequence[bytes] = ()
    places: NDArray[np.intp] | None = None
    """For each row, the indices of its frames in `frames`. It is None if rows have no frames."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> "EncodedRows":
        places = None if self.places is None else self.places[index]
        return EncodedRows(
            self.keys[index], self.masses[index], self.records[index], self.frames, places
        )

    def by_column(self) -> "EncodedRows":
        """Flattens rows of shape (draws, depth) to one axis, so that each column stays together."""

        def turned(values: NDArray[Any]) -> NDArray[Any]:
            return values.swapaxes(0, 1).reshape(-1, *values.shape[2:])

        places = None if self.places is None else turned(self.places)
        records = np.ascontiguousarray(turned(self.records))
        return EncodedRows(turned(self.keys), turned(self.masses), records, self.frames, places)

    def decode(self, codec: Codec) -> Rows:
        return codec.decode(self.records.view(codec.record), self.frames, self.places)

    @staticmethod
    def join(parts: Sequence["EncodedRows"]) -> "EncodedRows":
        """Concatenates `parts` along their first axis."""
        if len(parts) == 1:
            return parts[0]
        frames: list[bytes] = []
        places = []
        for part in parts:
            if part.places is not None:
                places.append(part.places + len(frames))
                frames += part.frames
        return EncodedRows(
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.masses for part in parts]),
            np.concatenate([part.records for part in parts]),
            frames,
            np.concatenate(places) if places else None,
        )


class Chunks:
    """Some chunks of one shard, whose masses have been read and whose rows can be fetched.

    `masses` has the shape (chunks, slots). It is 0 throughout for a chunk that has been evicted.
    """

    def __init__(
        self,
        store: Store,
        layout: Layout,
        shard: int,
        ids: Sequence[bytes],
        masses: Sequence[bytes | None] | None = None,
    ) -> None:
        """Reads the masses, unless a draw has brought them.

        They must be read before the records. The open chunk only grows, so each mass that is seen
        then has its record.
        """
        self._store, self._layout, self._shard, self._ids = store, layout, shard, ids
        if masses is None:
            masses = store.values(layout.shards[shard].masses, ids)
        self.masses = mass_table(masses, layout.chunk_rows)

    def fetch(
        self,
        chunks: NDArray[np.intp],
        slots: NDArray[np.intp],
        *,
        cache: RecordCache | None = None,
        codec: Codec | None = None,
    ) -> EncodedRows:
        """Fetches the row at each pair of `chunks` and `slots`, from `cache` where it can.

        An entry along the first axis is left out if its chunk has been evicted by now. With
        `codec`, only the frames of that codec's fields are fetched.
        """
        codec, width = codec or self._layout.codec, self._layout.chunk_rows
        cache = cache or RecordCache(self._layout, 0)
        names = row_keys(self._shard, np.array(list(map(int, self._ids))), 0)
        records, missing = cache.take(names.tolist(), chunks, slots)
        encoded = EncodedRows(
            names[chunks] | slots, self.masses.take(chunks * width + slots), records
        )
        if missing.any():
            read = self._read_records(np.flatnonzero(missing).tolist(), names.tolist(), cache)
            lines, wanted = missing.cumsum()[chunks] - 1, missing[chunks].ravel()
            records[wanted] = _table(read, records.dtype, width).take(
                (lines * width + slots)[wanted]
            )
            if None in read:
                kept = ~(wanted & np.array([chunk is None for chunk in read])[lines.ravel()])
                encoded, chunks = encoded[kept], chunks[kept]
        if not (codec.has_frames and len(encoded)):
            return encoded
        numbers = codec.frame_numbers(encoded.records.view(codec.record))
        codes, places = np.unique(chunks[..., None] << 32 | numbers, return_inverse=True)
        fields = [b"%s:%d" % (self._ids[code >> 32], code & 0xFFFFFFFF) for code in codes.tolist()]
        frames = self._store.values(self._layout.shards[self._shard].rows, fields)
        gone = np.array([frame is None for frame in frames])
        encoded = replace(encoded, frames=frames, places=places)
        return encoded[~gone[places].reshape(len(encoded), -1).any(axis=1)]

    def _read_records(
        self, indices: list[int], names: list[int], cache: RecordCache
    ) -> list[bytes | None]:
        """Reads the records of the chunks at `indices`, and caches those that are closed.

        A chunk that has been evicted gives None.
        """
        keys = self._layout.shards[self._shard]
        read: list[bytes | None] = []
        closed = self._store.values(keys.rows, [self._ids[index] for index in indices])
        for index, records in zip(indices, closed, strict=True):
            if records is None:
                tail_keys = [keys.state, keys.rows, keys.tail]
                records = self._store.run(_CHUNK, tail_keys, self._ids[index])
            else:
                cache.keep(names[index], records)
            read.append(records)
        return read


def mass_table(chunks: Sequence[bytes | None], chunk_rows: int) -> NDArray[np.float32]:
    """Unpacks chunks' masses into shape (chunks, slots), with 0 where a slot holds no row."""
    return _table(chunks, np.dtype("<f4"), chunk_rows)


def _table(chunks: Sequence[bytes | None], dtype: np.dtype[Any], chunk_rows: int) -> NDArray[Any]:
    size = chunk_rows * dtype.itemsize
    joined = b"".join([(chunk or b"").ljust(size, b"\0") for chunk in chunks])
    return np.frombuffer(joined, dtype).reshape(len(chunks), chunk_rows)
