"""Samples rows in two stages: Redis draws chunks by score, and the client rows in them by mass.

A chunk's score is the sum of its masses, so each row is drawn in proportion to its own mass.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.cache import RecordCache
from replayflow.pipeline.replay.fetching import Chunks, EncodedRows
from replayflow.pipeline.replay.layout import SLOT_BITS, Layout
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.scripts import Script

_DRAW = Script(__file__, "draw")

# A script holds up every other client while it runs, so a large batch is several calls.
_CALL_DRAWS = 2048
_TRIES_PER_DRAW = 8
_ENVELOPE_MARGIN = 1.1
# In a smaller replay every row is recent, and the first, random ones are the most varied.
_LEAST_ROWS_FOR_RECENCY = 25_000


class _Drawn(NamedTuple):
    """The chunks that one shard has drawn. `places` has an index into `ids` for each draw."""

    places: list[int]
    ids: list[bytes]
    masses: list[bytes]


class Drawer:
    """Draws rows from all the shards of a replay, in proportion to their masses.

    A shard draws by rejection sampling under its envelope, which is an upper bound on the sum of
    its scores. The drawer remembers each shard's last envelope, to divide the next tries among
    them.

    With a `recency` above 0, a row's mass is multiplied by `place^recency`, rounded up to a
    sixteenth. Its place is 0 in the oldest chunk of its shard, and nearly 1 in the newest. That
    holds once the replay has 25,000 rows, or half its capacity.
    """

    def __init__(
        self,
        store: Store,
        layout: Layout,
        rng: np.random.Generator,
        cache: RecordCache,
        recency: float = 0,
    ) -> None:
        self._store, self._layout, self._rng, self._cache = store, layout, rng, cache
        self._recency = recency
        self._envelopes = np.zeros(len(layout.shards))
        self.size = 0
        """The number of rows in the replay at the last draw."""
        self.chunk_rows = 0.0
        """How many rows the chunks last drawn held, on average."""

    def draw(self, count: int, depth: int) -> EncodedRows | None:
        """Draws `count` chunks independently, and `depth` rows from each.

        The result has the shape (count, depth), and each of its columns is an exact, independent
        and identically distributed sample. It is None if the replay is empty.
        """
        parts: list[EncodedRows] = []
        missing, uncounted = count, count * depth
        is_large = self.size >= min(_LEAST_ROWS_FOR_RECENCY, self._layout.capacity // 2)
        recency = self._recency if is_large else 0
        while missing:
            drawn = self._draw_chunks(min(missing, _CALL_DRAWS), uncounted, recency)
            if self.size == 0:
                return None
            uncounted = 0
            # A chunk evicted between the two stages is left out, and another is drawn.
            found = [self._draw_rows(n, own, depth) for n, own in enumerate(drawn) if own.places]
            found = [part for part in found if len(part)]
            if not found:
                continue
            part = EncodedRows.join(found)
            if len(drawn) > 1:
                part = part[self._rng.permutation(len(part))[:missing]]
            parts.append(part)
            missing -= len(part)
        return EncodedRows.join(parts)

    def _draw_chunks(self, wanted: int, uncounted: int, recency: float) -> list[_Drawn]:
        """Draws chunks from each shard. Several shards may give more or fewer than `wanted`.

        `uncounted` rows are added to the replay's counter of sampled rows, on one shard.
        """
        if len(self._envelopes) == 1:
            _, self.size, own = self._ask(
                0, wanted, wanted * _TRIES_PER_DRAW, 0, uncounted, recency
            )
            return [own]
        # It is the tries that are divided by envelope, and not the draws, since shards differ in
        # the share of tries that they accept.
        assumed = self._envelopes * _ENVELOPE_MARGIN
        tries = np.zeros(len(assumed), int)
        if assumed.any():
            tries = self._rng.multinomial(wanted * 3 // 2 + 8, assumed / assumed.sum())
        drawn, self.size = [], 0
        for shard, count in enumerate(tries.tolist()):
            self._envelopes[shard], size, own = self._ask(
                shard, count, count, float(assumed[shard]), 0 if self.size else uncounted, recency
            )
            self.size += size
            drawn.append(own)
        # A shard that outgrew its assumed envelope got too few tries, so the round is discarded.
        return [] if (self._envelopes > assumed).any() else drawn

    def _ask(
        self, shard: int, wanted: int, tries: int, assumed: float, rows: int, recency: float
    ) -> tuple[float, int, _Drawn]:
        """Runs `draw.lua` on a shard. Returns its envelope, its size, and the chunks drawn."""
        keys = self._layout.shards[shard]
        seed = int(self._rng.integers(2**31))  # Redis's generator takes no more bits than this.
        arguments = seed, wanted, tries, assumed, rows, recency
        envelope, size, *drawn = self._store.run(
            _DRAW, [keys.state, keys.scores, keys.masses, keys.order], *arguments
        )
        return float(envelope), size, _Drawn(*drawn)

    def _draw_rows(self, shard: int, drawn: _Drawn, depth: int) -> EncodedRows:
        """Draws and fetches `depth` rows for each draw of a chunk from one shard."""
        chunks = Chunks(self._store, self._layout, shard, drawn.ids, drawn.masses)
        self.chunk_rows = np.count_nonzero(chunks.masses) / len(drawn.ids)
        places = np.array(drawn.places)[:, None]
        return chunks.fetch(
            places, _slots(chunks.masses, places, depth, self._rng), cache=self._cache
        )


def _slots(
    masses: NDArray[np.float32], lines: NDArray[np.intp], depth: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Draws `depth` slots, in proportion to their masses, from each of the `lines` of `masses`.

    `masses` is (chunks, slots), `lines` is (draws, 1), and the result is (draws, depth).
    """
    cumulative = np.full((len(masses), 1 << SLOT_BITS), np.inf)
    masses.cumsum(axis=1, dtype=np.float64, out=cumulative[:, : masses.shape[1]])
    points = rng.random((len(lines), depth)) * cumulative[lines, masses.shape[1] - 1]
    # This is a binary search in all the lines at once, for the first sum above each point.
    found = (lines << SLOT_BITS).repeat(depth, axis=1)
    for bit in reversed(range(SLOT_BITS)):
        found += (cumulative.take(found + ((1 << bit) - 1)) <= points) << bit
    return np.asarray(found & ((1 << SLOT_BITS) - 1))
