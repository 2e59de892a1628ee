"""Inserts rows into a replay, each exactly once, even if a call has to be repeated."""

import os
import secrets
import threading

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.layout import Layout, row_keys
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.scripts import Script

_INSERT = Script(__file__, "insert")
_TERM = Script(__file__, "term")

# A script holds up every other client while it runs, so a large insert is several calls.
_CALL_BYTES = 1 << 20
_CALL_CHUNKS = 256


def begin_term(store: Store, name: str, term: int) -> None:
    """Makes the replay `name`, if there is one, refuse inserts from the roles of earlier terms.

    A run begins a new term each time it is started or resumed. Each shard keeps its own copy of the
    term, since on a cluster a script cannot read a key in another slot.
    """
    layout = Layout.load(store, name)
    for shard in layout.shards if layout else ():
        store.run(_TERM, [shard.state], term)


class Inserter:
    """Sends rows to the shards of a replay in turn.

    It has a random writer id and numbers its calls, so that the server can tell a retry from a new
    insert. A role gives its run's `term`, and is refused once a later one has begun. A writer with
    a `term` of 0 is never refused.
    """

    def __init__(self, store: Store, layout: Layout, first_shard: int, term: int = 0) -> None:
        self._store, self._layout, self._first_shard, self._term = store, layout, first_shard, term
        self._become_new_writer()

    def insert(
        self, rows: Rows, masses: NDArray[np.float32] | None, env_steps: int = 0
    ) -> NDArray[np.int64]:
        """Stores rows that fit the schema, and returns their keys.

        Without `masses`, the rows get a current maximum. `env_steps` is added to the replay's count
        of environment steps, in the same step as the first rows.
        """
        if self._pid != os.getpid():
            self._become_new_writer()
        count = len(next(iter(rows.values())))
        step = self._rows_per_call(count)
        keys = []
        for first in range(0, max(count, 1), step):
            part = slice(first, first + step)
            records, frames = self._layout.codec.encode({k: v[part] for k, v in rows.items()})
            packed = b"" if masses is None else masses[part].tobytes()
            keys.append(self._send(records, packed, frames, 0 if first else env_steps))
        return np.concatenate(keys)

    def close(self) -> None:
        """Deletes what the server remembers of this writer. A later insert starts a new one."""
        if self._sequence and self._pid == os.getpid():
            self._store.calls([("HDEL", s.writers, self._writer) for s in self._layout.shards])
        self._become_new_writer()

    def _become_new_writer(self) -> None:
        self._pid, self._writer, self._sequence = os.getpid(), secrets.token_hex(8), 0
        self._lock = threading.Lock()

    def _rows_per_call(self, count: int) -> int:
        """How many of `count` rows to send at once: whole chunks, spread over the shards."""
        layout = self._layout
        if layout.codec.has_frames:
            return layout.chunk_rows
        chunk_bytes = layout.chunk_rows * layout.codec.record.itemsize
        even_share = -(-count // (layout.chunk_rows * len(layout.shards)))
        return layout.chunk_rows * max(1, min(_CALL_CHUNKS, _CALL_BYTES // chunk_bytes, even_share))

    def _send(
        self, records: bytes, masses: bytes, frames: list[bytes], env_steps: int
    ) -> NDArray[np.int64]:
        """Runs `insert.lua` on the next shard, and works out the keys of the new rows."""
        layout = self._layout
        with self._lock:
            self._sequence += 1
            shard = (self._first_shard + self._sequence) % len(layout.shards)
            tail_id, slot, appended, first_id = self._store.run(
                _INSERT,
                layout.shards[shard].stored(),
                *(self._writer, self._sequence, env_steps, records, masses, self._term, *frames),
            )
        count = len(records) // layout.codec.record.itemsize
        chunks, slots = np.divmod(np.arange(count - appended), layout.chunk_rows)
        in_tail = row_keys(shard, tail_id, np.arange(slot, slot + appended))
        return np.concatenate([in_tail, row_keys(shard, first_id + chunks, slots)])
