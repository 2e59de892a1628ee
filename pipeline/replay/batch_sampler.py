"""Samples a learner's batches: a fixed share of demonstrations, and the rest from the replay.

Each of the two tables is drawn by its own priorities and has its own importance weights, so neither
kind of row can crowd the other out. Ball et al. 2023 split their batches in the same way.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.priorities import bounded, importance_weights, typical_priority
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.replay.table import Stack, Table


def demo_rows(share: float, batch_size: int) -> int:
    """The number of demonstrations in a batch.

    A share strictly between 0 and 1 leaves each table at least one row, if the batch has two.
    """
    if share in (0, 1):
        return int(share) * batch_size
    return min(max(round(share * batch_size), 1), batch_size - 1)


class _TableShare:
    """The part of every batch that one table fills: the rows at `columns`."""

    def __init__(
        self, table: Table, columns: slice, look_ahead: int, prefetch: bool, recency: float
    ) -> None:
        self.table, self.columns = table, columns
        self.stacks = table.stacks(
            columns.stop - columns.start, None, look_ahead, prefetch, recency=recency
        )
        self._unused: Stack | None = None

    def available(self) -> int:
        """The number of batches that are drawn and not yet taken. If none is, it draws more."""
        if self._unused is None or not len(self._unused.keys):
            self._unused = next(self.stacks)
        return len(self._unused.keys)

    def take(self, count: int) -> Stack:
        """Removes and returns this part of the next `count` batches, which must be available."""
        assert self._unused is not None
        taken, self._unused = self._unused.part(slice(count)), self._unused.part(slice(count, None))
        return taken


class BatchSampler:
    """Draws a learner's batches from a replay and its demonstrations, and updates priorities.

    It claims both tables with `fence`, after which they refuse an earlier learner's priorities.
    `recency` prefers the replay's recent rows, and does not apply to demonstrations.
    """

    def __init__(
        self,
        table: Table,
        demo_share: float,
        batch_size: int,
        look_ahead: int,
        prefetch: bool,
        fence: int,
        recency: float = 0,
    ) -> None:
        demos = table.demos()
        self.demo_rows = demo_rows(demo_share, batch_size) if demos else 0
        """The number of demonstrations with which each batch begins."""
        parts = ((demos, slice(0, self.demo_rows)), (table, slice(self.demo_rows, batch_size)))
        self._shares = [
            _TableShare(one, columns, look_ahead, prefetch, recency if one is table else 0)
            for one, columns in parts
            if one is not None and columns.stop > columns.start
        ]
        self.tables = [share.table for share in self._shares]
        for one in filter(None, (demos, table)):
            one.write_back.claim(fence)

    def available(self) -> int:
        """The most batches that the next `take` can give. If that would have to draw, this does."""
        return min(share.available() for share in self._shares)

    def take(self, most: int, beta: float) -> tuple[Rows, NDArray[np.int64], NDArray[np.float32]]:
        """The data, keys and importance weights of up to `most` batches.

        Each array has the shape (batches, rows, ...).
        """
        count = min(most, self.available())
        stacks = [share.take(count) for share in self._shares]
        return (
            {
                name: _side_by_side([stack.data[name] for stack in stacks])
                for name in stacks[0].data
            },
            _side_by_side([stack.keys for stack in stacks]),
            _side_by_side([importance_weights(stack.masses, beta) for stack in stacks]),
        )

    def update_priorities(self, keys: NDArray[np.int64], priorities: NDArray[np.float32]) -> None:
        """Writes priorities back, after clipping them to a range around the typical one.

        Both arrays have the shape (batches, rows) that `take` gave, since a key's column says which
        table it belongs to.
        """
        # Each row counts once, so that one which is drawn again and again cannot set the bounds.
        _, distinct = np.unique(keys[-1], return_index=True)
        priorities = bounded(priorities, typical_priority(priorities[-1, distinct]))
        for share in self._shares:
            own = share.columns
            share.table.update_priorities(keys[:, own].ravel(), priorities[:, own].ravel())

    def close(self) -> None:
        """Stops drawing, and writes back the priorities that still wait."""
        for share in self._shares:
            share.stacks.close()


def _side_by_side(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
