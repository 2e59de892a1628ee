"""A replay on an open connection: what the roles use, and what `Replay` fronts."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.replay.cache import RecordCache
from replayflow.pipeline.replay.drawing import Drawer
from replayflow.pipeline.replay.fetching import EncodedRows
from replayflow.pipeline.replay.inserting import Inserter
from replayflow.pipeline.replay.layout import COUNTERS, DemoLayout, Layout, whole_number
from replayflow.pipeline.replay.prefetching import prefetched
from replayflow.pipeline.replay.priorities import SMALLEST_MASS, importance_weights, to_masses
from replayflow.pipeline.replay.schema import Field, Rows, conform, row_bytes
from replayflow.pipeline.replay.updating import WriteBack
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import RunKeys
from replayflow.pipeline.store.scripts import Script

_CLEAR = Script(__file__, "clear")

MOST_LOOK_AHEAD = 16
_LOOK_AHEAD_BYTES = 1 << 29
_STACK_BYTES = 1 << 23
CACHE_BYTES = 48 << 20
_MOST_PENDING_BATCHES = 4 * MOST_LOOK_AHEAD


@dataclass(frozen=True)
class Batch:
    """Sampled rows, the keys to update their priorities by, and their importance weights."""

    data: Rows
    keys: NDArray[np.int64]
    weights: NDArray[np.float32]


class Stack(NamedTuple):
    """Batches of one draw. Each array is (batches, rows, ...)."""

    data: Rows
    keys: NDArray[np.int64]
    masses: NDArray[np.float32]

    def part(self, batches: int | slice) -> "Stack":
        data = {name: values[batches] for name, values in self.data.items()}
        return Stack(data, self.keys[batches], self.masses[batches])


class Counters(NamedTuple):
    inserted: int
    evicted: int
    sampled: int
    stale_updates: int
    env_steps: int

    @property
    def size(self) -> int:
        return self.inserted - self.evicted


class Table:
    def __init__(
        self,
        store: Store,
        layout: Layout,
        seed: int | np.random.SeedSequence | None = None,
        term: int = 0,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self.store, self.layout = store, layout
        self.write_back = WriteBack(store, layout)
        self._rng = np.random.default_rng(seed)
        self._inserter = Inserter(store, layout, int(self._rng.integers(len(layout.shards))), term)
        self._cache = RecordCache(layout, cache_bytes)
        self._drawer = Drawer(store, layout, self._rng, self._cache)
        self._open_streams = 0

    @classmethod
    def open(
        cls,
        store: Store,
        name: str,
        seed: int | np.random.SeedSequence | None = None,
        term: int = 0,
        cache_bytes: int = CACHE_BYTES,
    ) -> Self:
        layout = Layout.load(store, name)
        if layout is None and store.call("HEXISTS", RunKeys(name).run, "rows_freed"):
            raise InputError(
                f"{name!r} lost in its sweep, so its rows were deleted. Its weights are kept: "
                f"start a new run with `--from {name} --fresh-replay`."
            )
        if layout is None:
            raise InputError(f"There is no replay named {name!r}.")
        return cls(store, layout, seed, term, cache_bytes)

    def demos(self) -> "Table | None":
        """The demonstrations that the replay's run keeps, if it has any."""
        layout = DemoLayout.load(self.store, self.layout.name)
        if layout is None:
            return None
        return Table(self.store, layout, int(self._rng.integers(2**63)))

    def add(
        self, rows: Mapping[str, ArrayLike], priorities: ArrayLike | None = None, env_steps: int = 0
    ) -> NDArray[np.int64]:
        checked = conform(self.layout.fields, rows)
        count = len(next(iter(checked.values())))
        masses = None if priorities is None else to_masses(priorities, self.layout.alpha, count)
        self.write_back.flush()
        return self._inserter.insert(checked, masses, env_steps)

    def sample(self, batch_size: int, beta: float, timeout_seconds: float | None) -> Batch:
        batch_size = check_batch_size(batch_size, self.layout.fields)
        encoded = self._draw(self._drawer, batch_size, 1, timeout_seconds).by_column()
        weights = importance_weights(encoded.masses, beta)
        return Batch(encoded.decode(self.layout.codec), encoded.keys, weights)

    def stream(
        self,
        batch_size: int,
        beta: Callable[[], float],
        timeout_seconds: float | None,
        look_ahead: int = MOST_LOOK_AHEAD,
        prefetch: bool = True,
    ) -> Generator[Batch, None, None]:
        """Endless batches. Without `prefetch` there is no thread, so a seed fixes them all."""
        # One at a time, so that a batch which the caller keeps holds no other's memory.
        return _with_weights(
            self.stacks(batch_size, timeout_seconds, look_ahead, prefetch, 0), beta
        )

    def stacks(
        self,
        batch_size: int,
        timeout_seconds: float | None,
        look_ahead: int,
        prefetch: bool,
        stack_bytes: int = _STACK_BYTES,
    ) -> Generator[Stack, None, None]:
        """The batches of `stream`, as many at a time as fit `stack_bytes`."""
        batch_size = check_batch_size(batch_size, self.layout.fields)
        depth = whole_number("look_ahead", look_ahead, MOST_LOOK_AHEAD)
        batch_bytes = batch_size * row_bytes(self.layout.fields)
        height = max(stack_bytes // batch_bytes, 1)
        slow_to_decode = prefetch and self.layout.codec.has_frames
        if slow_to_decode:
            # A stack that is decoded ahead adds to the priorities' age, so the draws get shorter.
            height = min(height, max(depth // 4, 1))
            depth -= height // 2
        draws = self._draws(
            batch_size, min(depth, _LOOK_AHEAD_BYTES // batch_bytes), timeout_seconds
        )
        stacks = self._decoded(prefetched(draws) if prefetch else draws, batch_size, height)
        return self._while_open(prefetched(stacks) if slow_to_decode else stacks)

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Sent at once, or with the next draw while a stream is open."""
        self.write_back.put(keys, priorities)
        if not self._open_streams or len(self.write_back) > _MOST_PENDING_BATCHES:
            self.write_back.flush()

    def retire(self, keys: NDArray[np.int64]) -> None:
        """Gives rows a priority of 0, at any alpha, so that they are kept but not drawn."""
        self.write_back.put_masses(keys, np.full(len(keys), SMALLEST_MASS, "<f4"))
        self.write_back.flush()

    def reinstate(self, keys: NDArray[np.int64], priority: float) -> None:
        """Undoes `retire`, at any alpha."""
        self.write_back.put_masses(keys, to_masses(priority, self.layout.alpha, len(keys)))
        self.write_back.flush()

    def clear(self) -> None:
        """Evicts every row."""
        for shard in self.layout.shards:
            self.store.run(_CLEAR, shard.stored()[:-1])

    def counters(self) -> Counters:
        states = self.store.calls([("HMGET", s.state, *COUNTERS) for s in self.layout.shards])
        if any(None in state for state in states):
            raise SupersededError("The replay was deleted.")
        return Counters(*(sum(map(int, values)) for values in zip(*states, strict=True)))

    def close(self) -> None:
        self.write_back.flush()
        self._inserter.close()

    def _draws(
        self, batch_size: int, look_ahead: int, timeout_seconds: float | None
    ) -> Iterator[EncodedRows]:
        drawer = Drawer(self.store, self.layout, self._rng.spawn(1)[0], self._cache)
        while True:
            # Deeper than this, neighbouring batches would repeat many of the same rows.
            sparse = min(math.ceil(drawer.chunk_rows / 4), drawer.size // (2 * batch_size))
            depth = max(1, min(look_ahead, sparse))
            yield self._draw(drawer, batch_size, depth, timeout_seconds).by_column()

    def _decoded(
        self, draws: Iterator[EncodedRows], batch_size: int, height: int
    ) -> Iterator[Stack]:
        def stacked(values: NDArray[Any]) -> NDArray[Any]:
            return values.reshape(-1, batch_size, *values.shape[1:])

        for draw in draws:
            for first in range(0, len(draw), height * batch_size):
                encoded = draw[first : first + height * batch_size]
                data = {name: stacked(v) for name, v in encoded.decode(self.layout.codec).items()}
                yield Stack(data, stacked(encoded.keys), stacked(encoded.masses))

    def _while_open(self, stacks: Iterator[Stack]) -> Generator[Stack, None, None]:
        self._open_streams += 1
        try:
            yield from stacks
        except GeneratorExit:
            self.write_back.flush()
            raise
        finally:
            self._open_streams -= 1

    def _draw(
        self, drawer: Drawer, count: int, depth: int, timeout_seconds: float | None
    ) -> EncodedRows:
        self.write_back.flush()
        started = time.monotonic()
        while (encoded := drawer.draw(count, depth)) is None:
            if timeout_seconds is not None and time.monotonic() - started >= timeout_seconds:
                raise TimeoutError(
                    f"The replay {self.layout.name!r} is empty: "
                    f"no row was added within {timeout_seconds:g} s."
                )
            time.sleep(0.02)
        return encoded


def _with_weights(
    stacks: Generator[Stack, None, None], beta: Callable[[], float]
) -> Generator[Batch, None, None]:
    with closing(stacks):
        for stack in stacks:
            data, keys, masses = stack.part(0)
            yield Batch(data, keys.copy(), importance_weights(masses, beta()))


def check_batch_size(batch_size: int, fields: Mapping[str, Field]) -> int:
    rows = whole_number("The batch size", batch_size, limits.BATCH_ROWS)
    size = rows * row_bytes(fields)
    if size > limits.BATCH_BYTES:
        raise InputError(
            f"A batch of {rows:,} rows takes {size:,} bytes; the limit is {limits.BATCH_BYTES:,}."
        )
    return rows
