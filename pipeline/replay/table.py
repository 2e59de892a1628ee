"""`Table`, a client of one replay. The roles use it directly, and `Replay` wraps it for users."""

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
_CACHE_BYTES = 128 << 20
_MOST_PENDING_BATCHES = 4 * MOST_LOOK_AHEAD


@dataclass(frozen=True)
class Batch:
    """Sampled rows, with the keys to update their priorities by, and their importance weights."""

    data: Rows
    """The rows, as a dict with an array for each field. The first axis is the batch."""
    keys: NDArray[np.int64]
    """The rows' keys, for `update_priorities`."""
    weights: NDArray[np.float32]
    """The importance-sampling weights, (priority^alpha / the batch's smallest)^-beta."""


class Stack(NamedTuple):
    """Several batches of one draw. Each array has the shape (batches, rows, ...)."""

    data: Rows
    keys: NDArray[np.int64]
    masses: NDArray[np.float32]

    def part(self, batches: int | slice) -> "Stack":
        """The stack of the batches in a slice, or for an index the arrays of that one batch."""
        data = {name: values[batches] for name, values in self.data.items()}
        return Stack(data, self.keys[batches], self.masses[batches])


class Counters(NamedTuple):
    """A replay's totals over all its shards, as `docs/internals/replay-format.md` defines them."""

    inserted: int
    evicted: int
    sampled: int
    stale_updates: int
    env_steps: int

    @property
    def size(self) -> int:
        """The number of rows in the replay."""
        return self.inserted - self.evicted


class Table:
    """Adds, samples and updates the rows of one replay, over an open connection.

    `seed` seeds the sampling. A role gives its run's `term`, so that its inserts are refused once
    the run has been resumed. `cache_bytes` limits this client's cache of the rows that it has read.
    """

    def __init__(
        self,
        store: Store,
        layout: Layout,
        seed: int | np.random.SeedSequence | None = None,
        term: int = 0,
        cache_bytes: int = _CACHE_BYTES,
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
        cache_bytes: int = _CACHE_BYTES,
    ) -> Self:
        """Opens the stored replay `name`. It raises `InputError` if there is none."""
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
        """Opens the demonstrations of this replay's run, or returns None if it has none."""
        layout = DemoLayout.load(self.store, self.layout.name)
        if layout is None:
            return None
        return Table(self.store, layout, int(self._rng.integers(2**63)))

    def add(
        self, rows: Mapping[str, ArrayLike], priorities: ArrayLike | None = None, env_steps: int = 0
    ) -> NDArray[np.int64]:
        """Checks and stores one row or many, and returns their keys.

        Without `priorities`, the rows get a current maximum. `env_steps` is the number of
        environment steps to count with them.
        """
        checked = conform(self.layout.fields, rows)
        count = len(next(iter(checked.values())))
        masses = None if priorities is None else to_masses(priorities, self.layout.alpha, count)
        self.write_back.flush()
        return self._inserter.insert(checked, masses, env_steps)

    def sample(self, batch_size: int, beta: float, timeout_seconds: float | None) -> Batch:
        """Draws one batch by the current priorities. It waits `timeout_seconds` for a first row."""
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
        """Yields batches without end, drawing up to `look_ahead` of them at once.

        `beta` is called for each batch. Without `prefetch` there is no thread, so the seed decides
        all the batches.
        """
        # Each stack has one batch, so that a batch which the caller keeps holds no other's memory.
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
        recency: float = 0,
    ) -> Generator[Stack, None, None]:
        """Yields the batches that `stream` would, in stacks of as many as fit `stack_bytes`.

        A `recency` above 0 prefers recent rows, as `Drawer` describes.
        """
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
            batch_size, min(depth, _LOOK_AHEAD_BYTES // batch_bytes), timeout_seconds, recency
        )
        stacks = self._decoded(prefetched(draws) if prefetch else draws, batch_size, height)
        return self._while_open(prefetched(stacks) if slow_to_decode else stacks)

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Sets priorities. They are sent at once, or while a stream is open with its next draw."""
        self.write_back.put(keys, priorities)
        if not self._open_streams or len(self.write_back) > _MOST_PENDING_BATCHES:
            self.write_back.flush()

    def retire(self, keys: NDArray[np.int64]) -> None:
        """Gives rows a priority of 0, at any alpha, so that they are kept but not drawn."""
        self.write_back.put_masses(keys, np.full(len(keys), SMALLEST_MASS, "<f4"))
        self.write_back.flush()

    def reinstate(self, keys: NDArray[np.int64], priority: float) -> None:
        """Undoes `retire`, by giving the rows `priority`. It works at any alpha."""
        self.write_back.put_masses(keys, to_masses(priority, self.layout.alpha, len(keys)))
        self.write_back.flush()

    def clear(self) -> None:
        """Evicts every row."""
        for shard in self.layout.shards:
            self.store.run(_CLEAR, shard.stored()[:-1])

    def counters(self) -> Counters:
        """Reads the replay's counters. It raises `SupersededError` if the replay was deleted."""
        states = self.store.calls([("HMGET", s.state, *COUNTERS) for s in self.layout.shards])
        if any(None in state for state in states):
            raise SupersededError("The replay was deleted.")
        return Counters(*(sum(map(int, values)) for values in zip(*states, strict=True)))

    def close(self) -> None:
        """Sends the updates that wait, and lets the server forget this writer."""
        self.write_back.flush()
        self._inserter.close()

    def _draws(
        self, batch_size: int, look_ahead: int, timeout_seconds: float | None, recency: float
    ) -> Iterator[EncodedRows]:
        """Yields draws without end. Each holds up to `look_ahead` batches, one after another."""
        drawer = Drawer(self.store, self.layout, self._rng.spawn(1)[0], self._cache, recency)
        while True:
            # With more batches to a draw than this, they would repeat many of the same rows.
            sparse = min(math.ceil(drawer.chunk_rows / 3), drawer.size // (2 * batch_size))
            depth = max(1, min(look_ahead, sparse))
            yield self._draw(drawer, batch_size, depth, timeout_seconds).by_column()

    def _decoded(
        self, draws: Iterator[EncodedRows], batch_size: int, height: int
    ) -> Iterator[Stack]:
        """Decodes draws into stacks of up to `height` batches."""

        def stacked(values: NDArray[Any]) -> NDArray[Any]:
            return values.reshape(-1, batch_size, *values.shape[1:])

        for draw in draws:
            for first in range(0, len(draw), height * batch_size):
                encoded = draw[first : first + height * batch_size]
                data = {name: stacked(v) for name, v in encoded.decode(self.layout.codec).items()}
                yield Stack(data, stacked(encoded.keys), stacked(encoded.masses))

    def _while_open(self, stacks: Iterator[Stack]) -> Generator[Stack, None, None]:
        """Yields `stacks`, and counts as an open stream until it is closed."""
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
        """Sends the updates that wait, and draws. While the replay is empty, it tries again."""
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
    """Turns stacks of one batch each into batches with importance weights."""
    with closing(stacks):
        for stack in stacks:
            data, keys, masses = stack.part(0)
            yield Batch(data, keys.copy(), importance_weights(masses, beta()))


def check_batch_size(batch_size: int, fields: Mapping[str, Field]) -> int:
    """Returns `batch_size` as an int. It refuses a batch of too many rows or bytes."""
    rows = whole_number("The batch size", batch_size, limits.BATCH_ROWS)
    size = rows * row_bytes(fields)
    if size > limits.BATCH_BYTES:
        raise InputError(
            f"A batch of {rows:,} rows takes {size:,} bytes; the limit is {limits.BATCH_BYTES:,}."
        )
    return rows
