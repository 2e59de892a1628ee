"""Numbered rows, and the assertions that the replay's tests share."""

import itertools

import numpy as np
from scipy import stats

from replayflow.pipeline.replay.scanning import blocks

NUMBERED = {"id": ((), "int64"), "obs": ((2,), "float32")}


def numbered(first, end):
    ids = np.arange(first, end)
    return {"id": ids, "obs": np.stack([ids, -ids], axis=1).astype(np.float32)}


def ids_of(rows):
    """The rows' numbers, having checked that each came back whole."""
    np.testing.assert_array_equal(rows["obs"], np.stack([rows["id"], -rows["id"]], axis=1))
    return rows["id"]


def contents(table):
    """Each stored row's priority by its number, oldest first."""
    pairs = [
        pair
        for rows, priorities in blocks(table)
        for pair in zip(ids_of(rows).tolist(), priorities.tolist(), strict=True)
    ]
    assert len(dict(pairs)) == len(pairs), "a row is stored twice"
    return dict(pairs)


def by_sample(replay, count=20_000):
    return ids_of(replay.sample(count).data)


def by_stream(replay, count=3072, batch_size=32, look_ahead=4):
    """Batches that share no draw of chunks, from every position in a look-ahead."""
    apart = itertools.islice(
        replay.stream(batch_size, look_ahead=look_ahead), 0, None, look_ahead + 1
    )
    return np.concatenate([ids_of(next(apart).data) for _ in range(count // batch_size)])


def assert_drawn_in_proportion(drawn, masses):
    """Chi-square against `masses`, which is indexed by row number and 0 for a row that is gone.

    Rare rows are pooled twice: with their neighbours, which shows a bias between chunks, and
    with rows of like mass, which shows one inside a chunk.
    """
    masses = np.asarray(masses, float)
    counts = np.bincount(drawn, minlength=len(masses))
    assert not counts[masses == 0].any(), "an evicted row was drawn"
    expected = masses / masses.sum() * len(drawn)
    present = np.flatnonzero(masses)
    for order in (present, present[np.argsort(masses[present], kind="stable")]):
        starts = _pools(expected[order], max(10, len(drawn) / 100))
        assert len(starts) > 1, "too few draws to tell"
        pooled = [np.add.reduceat(values[order], starts) for values in (counts, expected)]
        assert stats.chisquare(*pooled).pvalue > 1e-5


def _pools(expected, least):
    """Where each run of rows begins, such that all expect at least `least` draws."""
    starts, total = [0], 0.0
    for index, value in enumerate(expected):
        total += value
        if total >= least:
            starts.append(index + 1)
            total = 0.0
    return starts[:-1]


def assert_consistent(table):
    """The keys of each shard agree with one another and with the counters."""
    store, layout, size = table.store, table.layout, 0
    for shard in layout.shards:
        order = store.call("LRANGE", shard.order, 0, -1)
        masses = {
            chunk: np.frombuffer(packed, "<f4")
            for chunk, packed in store.call("HGETALL", shard.masses).items()
        }
        flat = store.call("ZRANGE", shard.scores, 0, -1, "WITHSCORES")
        scores = dict(zip(flat[::2], map(float, flat[1::2]), strict=True))
        assert sorted(order) == sorted(masses) == sorted(scores)
        assert scores == {chunk: sum(values.tolist()) for chunk, values in masses.items()}
        closed = order[: len(order) - bool(store.call("GET", shard.tail))]
        assert {field.split(b":")[0] for field in store.call("HKEYS", shard.rows)} == set(closed)
        size += sum(np.count_nonzero(values) for values in masses.values())
    assert size == table.counters().size <= layout.capacity
