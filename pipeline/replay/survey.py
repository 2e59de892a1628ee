"""Keeps a uniform view of a replay's rows, to which the learner fits its normalizers.

Batches would not do for that, since they are drawn by priority.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.fetching import EncodedRows
from replayflow.pipeline.replay.layout import SHARD_SHIFT, row_keys
from replayflow.pipeline.replay.priorities import SMALLEST_MASS
from replayflow.pipeline.replay.scanning import rows_after
from replayflow.pipeline.replay.schema import Rows, join, row_bytes
from replayflow.pipeline.replay.table import Table

# Of a replay that is larger than this, only evenly spaced chunks are read.
_MOST_ROWS, _MOST_BYTES = 1 << 20, 1 << 29
_SAMPLE_ROWS, _SAMPLE_BYTES, _LEAST_SAMPLE_ROWS = 4096, 1 << 21, 256
# The survey adds these fields to the rows that it keeps. The space sets them apart from a row's
# own.
_KEY, _IN_USE, _TICKET = " key", " in use", " ticket"


class Survey:
    """Follows a table as it changes, and reads each of its rows once.

    It keeps the fields `whole` of every row, and the fields `sampled` of a uniform sample of the
    rows. Each row draws a random ticket, and the sample is the rows whose ticket is low enough for
    the table's size. So the sample changes only as the table does.
    """

    def __init__(self, table: Table, whole: Sequence[str], sampled: Sequence[str]) -> None:
        self._table, self._whole_names, self._sampled_names = table, whole, sampled
        fields = {name: table.layout.fields[name] for name in (*whole, *sampled)}
        self._codec, size = table.layout.codec.only(fields), row_bytes(fields)
        self._most_rows = min(_MOST_ROWS, _MOST_BYTES // size)
        self._sample_rows = min(max(_SAMPLE_BYTES // size, _LEAST_SAMPLE_ROWS), _SAMPLE_ROWS)
        self._last_keys = [-1] * len(table.layout.shards)
        self._rng = np.random.default_rng(0)
        self._whole: list[Rows] = []
        self._sample: list[Rows] = []
        self.least: Rows = {}
        """The least value that each element of a sampled field has had, in the sample or not."""
        self.greatest: Rows = {}
        """The greatest such value."""

    def refresh(self) -> tuple[Rows, Rows] | None:
        """Reads the new rows, forgets the evicted ones, and returns what it keeps, oldest first.

        That is the `whole` fields and the sample, or None while there are no rows to give.
        """
        table = self._table
        if not (size := table.counters().size):
            return None
        stride = -(-size // self._most_rows)
        share = self._sample_rows * stride / size
        for encoded in rows_after(table, self._last_keys, self._codec, stride):
            self._keep(encoded, share)
        if not self._whole:
            return None
        heads = table.store.calls([("LINDEX", shard.order, 0) for shard in table.layout.shards])
        oldest = np.array([row_keys(shard, int(head or 0), 0) for shard, head in enumerate(heads)])
        whole, sample = (_still_there(join(parts), oldest) for parts in (self._whole, self._sample))
        sample = _where(sample, sample[_TICKET] <= share)
        self._whole, self._sample = [whole], [sample]
        return (_in_use(whole), _in_use(sample)) if len(sample[_KEY]) else None

    def _keep(self, encoded: EncodedRows, share: float) -> None:
        """Adds new rows to the survey, and about a `share` of them to the sample."""
        rows = encoded.decode(self._codec)
        marks = {_KEY: encoded.keys, _IN_USE: encoded.masses > SMALLEST_MASS}
        self._whole.append({name: rows[name] for name in self._whole_names} | marks)
        sampled = {name: rows[name] for name in self._sampled_names}
        for name, values in sampled.items():
            least, greatest = (end(axis=0).astype(float) for end in (values.min, values.max))
            self.least[name] = np.minimum(self.least.get(name, least), least)
            self.greatest[name] = np.maximum(self.greatest.get(name, greatest), greatest)
        tickets = self._rng.random(len(encoded))
        self._sample.append(_where(sampled | marks | {_TICKET: tickets}, tickets <= share))


def _still_there(rows: Rows, oldest: NDArray[np.int64]) -> Rows:
    """The rows that are not evicted, given the key of the `oldest` row of each shard."""
    return _where(rows, rows[_KEY] >= oldest[rows[_KEY] >> SHARD_SHIFT])


def _in_use(rows: Rows) -> Rows:
    """The rows that can be drawn: those of a priority above 0, or all if there are none."""
    return _where(rows, rows[_IN_USE]) if rows[_IN_USE].any() else rows


def _where(rows: Rows, wanted: NDArray[Any]) -> Rows:
    return rows if wanted.all() else {name: values[wanted] for name, values in rows.items()}
