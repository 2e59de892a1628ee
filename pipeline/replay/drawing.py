"""Samples in two stages: chunks by score on the server, then rows by mass in the client."""

import numpy as np
from numpy.typing import NDArray

from pipeline.replay.fetching import Chunks, Picked
from pipeline.replay.layout import Layout
from pipeline.store.connection import Store
from pipeline.store.scripts import Script

_DRAW = Script(__file__, "draw")

# A script holds up every other client while it runs, so a large batch is several calls.
_CALL_DRAWS = 2048
_TRIES_PER_DRAW = 8
_ENVELOPE_MARGIN = 1.1


class Drawer:
    def __init__(self, store: Store, layout: Layout, rng: np.random.Generator) -> None:
        self._store, self._layout, self._rng = store, layout, rng
        self._envelopes = np.zeros(len(layout.shards))
        self.size = 0
        """Rows in the replay at the last draw."""
        self.chunk_rows = 0.0
        """How many rows the chunks last drawn held, on average."""

    def draw(self, count: int, depth: int) -> Picked | None:
        """`count` independent chunks with `depth` rows from each. None if the replay is empty.

        Each of the `depth` columns is an exact, independent and identically distributed sample.
        """
        parts: list[Picked] = []
        missing, uncounted = count, count * depth
        while missing:
            drawn = self._draw_chunks(min(missing, _CALL_DRAWS), uncounted)
            if self.size == 0:
                return None
            uncounted = 0
            # A chunk evicted between the two stages is left out, and another is drawn.
            found = [self._draw_rows(shard, ids, depth) for shard, ids in enumerate(drawn) if ids]
            found = [part for part in found if len(part)]
            if not found:
                continue
            part = Picked.join(found)
            if len(drawn) > 1:
                part = part[self._rng.permutation(len(part))[:missing]]
            parts.append(part)
            missing -= len(part)
        return Picked.join(parts)

    def _draw_chunks(self, wanted: int, uncounted: int) -> list[list[bytes]]:
        """Chunk ids by shard. Several shards may give more or fewer than `wanted`."""
        if len(self._envelopes) == 1:
            _, self.size, ids = self._ask(0, wanted, wanted * _TRIES_PER_DRAW, 0, uncounted)
            return [ids]
        # Tries, not draws, are split by envelope: shards differ in how many tries they accept.
        assumed = self._envelopes * _ENVELOPE_MARGIN
        tries = np.zeros(len(assumed), int)
        if assumed.any():
            tries = self._rng.multinomial(wanted * 3 // 2 + 8, assumed / assumed.sum())
        drawn, self.size = [], 0
        for shard, count in enumerate(tries.tolist()):
            self._envelopes[shard], size, ids = self._ask(
                shard, count, count, float(assumed[shard]), 0 if self.size else uncounted
            )
            self.size += size
            drawn.append(ids)
        # A shard that outgrew its assumed envelope got too few tries, which spoils the round.
        return [[] for _ in drawn] if (self._envelopes > assumed).any() else drawn

    def _ask(
        self, shard: int, wanted: int, tries: int, assumed: float, rows: int
    ) -> tuple[float, int, list[bytes]]:
        keys = self._layout.shards[shard]
        seed = int(self._rng.integers(2**31))  # Redis's generator takes no more bits than this.
        envelope, size, ids = self._store.run(
            _DRAW, [keys.state, keys.scores], seed, wanted, tries, assumed, rows
        )
        return float(envelope), size, ids.split()

    def _draw_rows(self, shard: int, ids: list[bytes], depth: int) -> Picked:
        numbers: dict[bytes, int] = {}
        drawn = np.array([numbers.setdefault(chunk_id, len(numbers)) for chunk_id in ids])
        chunks = Chunks(self._store, self._layout, shard, list(numbers))
        cumulative = chunks.masses.cumsum(axis=1, dtype=np.float64)
        drawn = drawn[cumulative[drawn, -1] > 0]
        self.chunk_rows = np.count_nonzero(chunks.masses) / len(numbers)
        return chunks.pick(drawn[:, None], _slots(cumulative[drawn], depth, self._rng))


def _slots(
    cumulative: NDArray[np.float64], depth: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """`depth` slots from each line, in proportion to the steps of its cumulative sum."""
    points = rng.random((len(cumulative), depth)) * cumulative[:, -1:]
    return np.asarray((cumulative[:, None, :] > points[:, :, None]).argmax(axis=2))
