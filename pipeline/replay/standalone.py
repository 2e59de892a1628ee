"""`Replay`, the public class that offers the replay to a training loop of the user's own."""

import os
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.schema import read_schema
from replayflow.pipeline.replay.table import MOST_LOOK_AHEAD, Batch, Table
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.store.keys import check_name


class Replay:
    """A prioritized replay buffer in Redis, for a training loop of your own.

    Get one from `Replay.create` or `Replay.open`. Processes share it, and it outlives them. With no
    `url` it lives in the embedded Redis of `home`, which stays up for as long as anyone has it
    open.

    `len(replay)` is its number of rows. It can be pickled for another process, and a `with` block
    closes it.
    """

    def __init__(self, workspace: Workspace, table: Table) -> None:
        self._client = _Client(workspace, table)
        self._closer = weakref.finalize(self, self._client.close)

    @classmethod
    def create(
        cls,
        name: str,
        schema: Mapping[str, tuple[Any, Any]],
        *,
        capacity: int,
        alpha: float = 0.6,
        shards: int | None = None,
        url: str | None = None,
        home: Folder | None = None,
        seed: int | None = None,
    ) -> Self:
        """Makes an empty replay, and returns it.

        Args:
            name: Its name, which no run or other replay may have.
            schema: The fields of a row, as `{name: (shape, dtype)}`.
            capacity: The number of rows that it keeps, after which the oldest are evicted.
            alpha: The priority exponent: rows are drawn in proportion to priority^alpha.
            shards: The number of parts that it is split into. The default is 1, or one for each
                primary of a Redis Cluster.
            url: The Redis server, as for `Trainer`.
            home: The home folder, as for `Trainer`.
            seed: The seed of this client's sampling.
        """
        check_name(name)
        read_schema(schema)
        with ExitStack() as on_error:
            workspace = on_error.enter_context(Workspace(url, home, create=True))
            layout = Layout.plan(workspace.store, name, schema, capacity, alpha, shards)
            table = Table(workspace.store, layout, seed)
            layout.save(workspace.store)
            on_error.pop_all()
        return cls(workspace, table)

    @classmethod
    def open(
        cls,
        name: str,
        *,
        url: str | None = None,
        home: Folder | None = None,
        seed: int | None = None,
    ) -> Self:
        """Opens a replay that `create` or a training run made, and returns it.

        `name`, `url`, `home` and `seed` are as for `create`.
        """
        with ExitStack() as on_error:
            workspace = on_error.enter_context(Workspace(url, home))
            table = Table.open(workspace.store, name, seed)
            on_error.pop_all()
        return cls(workspace, table)

    def add(
        self, rows: Mapping[str, ArrayLike], priorities: ArrayLike | None = None
    ) -> NDArray[np.int64]:
        """Stores rows, and returns their keys.

        Args:
            rows: An array for each field, with one row, or with many along a first axis.
            priorities: One for each row, or one for all. The default is a current maximum.
        """
        return self._table.add(rows, priorities)

    def sample(self, batch_size: int, beta: float = 0.4, *, timeout: float | None = 10) -> Batch:
        """Draws one batch by the priorities as they are now, independently and with replacement.

        Args:
            batch_size: The number of rows.
            beta: The exponent of the importance-sampling weights.
            timeout: The seconds to wait for an empty replay before raising `TimeoutError`. None
                waits for ever.
        """
        return self._table.sample(batch_size, beta, timeout)

    def stream(
        self,
        batch_size: int,
        beta: float | Callable[[], float] = 0.4,
        *,
        timeout: float | None = 10,
        look_ahead: int = MOST_LOOK_AHEAD,
    ) -> Iterator[Batch]:
        """Returns an endless iterator of batches, which is many times as fast as `sample`.

        Args:
            batch_size: The number of rows in each batch.
            beta: The exponent of the importance-sampling weights. To anneal it, give a function,
                which is called for each batch.
            timeout: As for `sample`.
            look_ahead: The most batches that are drawn at once, one draw ahead of their use. Each
                batch is an exact sample by priorities that are up to 2 x `look_ahead` batches old.
        """
        current_beta = beta if callable(beta) else lambda: beta
        return _Stream(
            self, lambda table: table.stream(batch_size, current_beta, timeout, look_ahead)
        )

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Gives the rows with these `keys` new `priorities`.

        The last value for a key wins, and one for an evicted row is dropped. While a stream is
        open, the updates are sent with its next draw.
        """
        self._table.update_priorities(keys, priorities)

    def __len__(self) -> int:
        """The number of rows in the replay now."""
        return self._table.counters().size

    def close(self) -> None:
        """Sends any priority updates that are waiting, and disconnects. The rows stay in Redis."""
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the replay's address, so that another process opens the replay for itself."""
        workspace = self._client.workspace
        return partial(self.open, url=workspace.own_url, home=workspace.home), (
            self._table.layout.name,
        )

    @property
    def _table(self) -> Table:
        return self._client.table()


class _Client:
    """The connection behind a `Replay`, and this process's table on it.

    It is apart from the `Replay` so that a finalizer can close it once that object is collected.
    """

    def __init__(self, workspace: Workspace, table: Table) -> None:
        self.workspace, self._table = workspace, table
        self._opener = self._pid = os.getpid()
        self._closed = False

    def table(self) -> Table:
        """The table for this process. After a fork, that is a new one."""
        if self._closed:
            raise InputError(f"The replay {self._table.layout.name!r} is closed.")
        if self._pid != os.getpid():
            # A forked copy would draw its parent's batches, and send its waiting updates again.
            self._table.write_back.forget()
            self._table = Table(self._table.store, self._table.layout)
            self._pid = os.getpid()
        return self._table

    def close(self) -> None:
        """Sends the updates that wait. Only the process that opened the workspace closes it."""
        table, self._closed = self.table(), True
        with (
            self.workspace if self._opener == self._pid else nullcontext(),
            suppress(SupersededError),
        ):
            table.close()


class _Stream(Iterator[Batch]):
    """An endless iterator of batches. Unlike a generator, it survives an error and a fork."""

    def __init__(
        self, replay: Replay, begin: Callable[[Table], Generator[Batch, None, None]]
    ) -> None:
        self._replay, self._begin = replay, begin
        self._table = replay._table
        self._batches = begin(self._table)

    def __next__(self) -> Batch:
        table = self._replay._table
        if table is not self._table:
            self._table, self._batches = table, self._begin(table)
        try:
            return next(self._batches)
        except BaseException:
            self._batches = self._begin(table)
            raise

    def close(self) -> None:
        """Sends the updates that wait, and ends the stream's threads."""
        self._batches.close()
