"""Writes new priorities back to a replay, several batches at a time."""

import threading

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.fetching import mass_table
from replayflow.pipeline.replay.layout import SHARD_SHIFT, SLOT_BITS, Layout, chunk_ids
from replayflow.pipeline.replay.priorities import to_masses
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.scripts import Script

_UPDATE = Script(__file__, "update")
_FENCE = Script(__file__, "fence")
_CALL_CHUNKS = 1000


class WriteBack:
    """A queue of priority updates, which `flush` sends to the shards.

    Updates take effect in the order in which they were given, so the last value for a key wins.
    """

    def __init__(self, store: Store, layout: Layout) -> None:
        self._store, self._layout = store, layout
        self._pending: list[tuple[NDArray[np.int64], NDArray[np.float32]]] = []
        self._lock, self._sending = threading.RLock(), False
        self._fence = 0

    def __len__(self) -> int:
        """The number of batches that wait to be sent."""
        return len(self._pending)

    def claim(self, fence: int) -> None:
        """Sends `fence` with all updates from now on, and makes the shards refuse any lower one.

        Each new learner of a run has a higher fence, so this shuts out a learner that it replaced.
        """
        self._fence = fence
        for shard in self._layout.shards:
            self._store.run(_FENCE, [shard.state], fence)

    def put(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Checks a batch of keys and their new priorities, and queues it."""
        given = np.atleast_1d(keys)
        if given.size == 0:
            return
        if given.dtype.kind not in "iu" or given.dtype.itemsize != 8 or given.ndim != 1:
            raise InputError(
                "keys: expected the int64 keys that add or sample gave, in one axis; "
                f"got {given.dtype} with shape {given.shape}."
            )
        own = given.astype(np.int64)
        if own.view(np.uint64).max() >> SHARD_SHIFT >= len(self._layout.shards):
            raise InputError("keys: one of them is not a key of this replay.")
        self.put_masses(own, to_masses(priorities, self._layout.alpha, len(own)))

    def put_masses(self, keys: NDArray[np.int64], masses: NDArray[np.float32]) -> None:
        """Queues a batch unchecked. Its keys must be the replay's, and its masses in range."""
        if len(keys):
            self._pending.append((keys, masses))

    def forget(self) -> None:
        """Empties the queue in a forked process, since the parent process sends those updates."""
        self._pending, self._lock, self._sending = [], threading.RLock(), False

    def flush(self) -> None:
        """Sends all the updates that wait."""
        with self._lock:
            # A signal handler, or an abandoned stream that is collected, can flush inside a flush.
            if self._sending:
                return
            self._sending = True
            try:
                self._send_pending()
            finally:
                self._sending = False

    def _send_pending(self) -> None:
        batches = self._pending[:]
        if not batches:
            return
        # Reversed, since np.unique keeps the first of equal keys.
        newest_first = np.concatenate([keys for keys, _ in batches])[::-1]
        keys, newest = np.unique(newest_first, return_index=True)
        masses = np.concatenate([masses for _, masses in batches])[::-1][newest]
        for shard in range(len(self._layout.shards)):
            own = keys >> SHARD_SHIFT == shard
            self._send(shard, keys[own], masses[own])
        del self._pending[: len(batches)]

    def _send(self, shard: int, keys: NDArray[np.int64], masses: NDArray[np.float32]) -> None:
        """Sets the masses of one shard's sorted `keys`, in calls of a bounded size."""
        while len(keys):
            ids = chunk_ids(keys)
            chunks = np.cumsum(np.diff(ids, prepend=ids[0]) != 0)
            end = int(np.searchsorted(chunks, _CALL_CHUNKS))
            is_left = np.ones(len(keys), bool)
            is_left[:end] = self._try(shard, keys[:end], masses[:end], chunks[:end])
            keys, masses = keys[is_left], masses[is_left]

    def _try(
        self,
        shard: int,
        keys: NDArray[np.int64],
        masses: NDArray[np.float32],
        chunks: NDArray[np.intp],
    ) -> NDArray[np.bool_]:
        """Reads the keys' chunks, which `chunks` numbers from 0, and writes them back changed.

        An update for an evicted row is dropped and counted. It returns which updates must be tried
        again, because another client changed their chunk in between. Redis does far less for this
        than if it had to unpack and sum the masses in Lua.
        """
        names = self._layout.shards[shard]
        ids = chunk_ids(keys[np.flatnonzero(np.diff(chunks, prepend=-1))])
        read = self._store.values(names.masses, ids.tolist())
        table, slots = mass_table(read, 1 << SLOT_BITS).copy(), keys & ((1 << SLOT_BITS) - 1)
        is_live = table[chunks, slots] > 0
        table[chunks[is_live], slots[is_live]] = masses[is_live]
        written = np.flatnonzero(np.bincount(chunks[is_live]))
        old = [read[line] for line in written.tolist()]
        packed, size = table[written].tobytes(), table[0].nbytes
        changed = self._store.run(
            _UPDATE,
            [names.state, names.scores, names.masses],
            self._fence,
            len(keys) - int(np.count_nonzero(is_live)),
            table[written].sum(axis=1, dtype="<f8").tobytes(),
            *ids[written].tolist(),
            *old,
            *[packed[line * size : line * size + len(own)] for line, own in enumerate(old)],
        )
        has_changed = np.zeros(len(ids), bool)
        has_changed[written[changed]] = True
        return np.asarray(is_live & has_changed[chunks])
