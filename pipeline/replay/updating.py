"""Writes new priorities back to a replay, several batches at a time."""

import threading

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.layout import SHARD_SHIFT, SLOT_BITS, Layout, chunk_ids
from replayflow.pipeline.replay.priorities import to_masses
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.scripts import Script

_UPDATE = Script(__file__, "update")
_FENCE = Script(__file__, "fence")
_CALL_CHUNKS = 2000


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
        """Runs `update.lua` for the sorted `keys` of one shard, in calls of a bounded size."""
        names = self._layout.shards[shard]
        ids = chunk_ids(keys)
        starts = np.flatnonzero(np.diff(ids, prepend=-1, append=-1))
        slots = (keys & ((1 << SLOT_BITS) - 1)).astype(np.uint8)
        for first in range(0, len(starts) - 1, _CALL_CHUNKS):
            edges = starts[first : first + _CALL_CHUNKS + 1]
            rows = slice(edges[0], edges[-1])
            self._store.run(
                _UPDATE,
                [names.state, names.scores, names.masses],
                self._fence,
                np.diff(edges).astype(np.uint8).tobytes(),
                slots[rows].tobytes(),
                masses[rows].tobytes(),
                *ids[edges[:-1]].tolist(),
            )
