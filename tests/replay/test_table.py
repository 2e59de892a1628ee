"""Adding rows, updating their priorities, evicting them, and waiting for an empty replay."""

import threading

import numpy as np
import pytest

from replayflow.pipeline.errors import SupersededError
from replayflow.pipeline.replay.priorities import annealed_beta
from replayflow.pipeline.replay.table import Table
from tests.support.replays import assert_consistent, by_sample, contents, ids_of, numbered


@pytest.mark.parametrize("newer", [1, 1000], ids=["its chunk stays", "its chunk goes"])
def test_an_update_to_an_evicted_row_is_dropped_and_counted(create, stored, newer):
    replay = create(1000)
    replay.add(numbered(0, 1000), [1e20] + [1] * 999)
    batch = replay.sample(1)
    replay.add(numbered(1000, 1000 + newer), 1)
    replay.update_priorities(batch.keys, 5)
    assert contents(stored()) == dict.fromkeys(range(newer, 1000 + newer), 1)
    assert stored().counters().stale_updates == 1


def test_the_default_priority_forgets_a_past_spike(create, stored):
    replay = create()
    keys = replay.add(numbered(0, 200), 1)
    replay.update_priorities(keys[3], 1e6)
    replay.update_priorities(keys[3], 1)
    replay.add(numbered(200, 201))
    replay.update_priorities(keys[3], 1e6)
    replay.add(numbered(201, 202))
    assert [contents(stored())[row] for row in (200, 201)] == [1, 1e6]


@pytest.mark.parametrize("capacity", [7, 1500])
def test_one_insert_larger_than_the_capacity(create, stored, capacity):
    replay, count = create(capacity), 14 * capacity + 3
    keys = replay.add(numbered(0, count), np.arange(count))
    assert contents(stored()) == {row: row for row in range(count - capacity, count)}
    assert len(replay) == capacity
    batch = replay.sample(100)
    np.testing.assert_array_equal(batch.keys, keys[batch.data["id"]])
    assert_consistent(stored())


@pytest.mark.parametrize("capacity", [20_000, 200_000], ids=["few chunks", "3,000 chunks"])
def test_a_batch_of_20000(create, stored, capacity):
    replay = create(capacity)
    replay.add(numbered(0, capacity), 1)
    batch = replay.sample(20_000)
    replay.update_priorities(batch.keys, np.arange(20_000) + 2)
    last = dict(zip(ids_of(batch.data).tolist(), range(2, 20_002), strict=True))
    assert len(last) < 20_000, "no key came twice"
    assert contents(stored()) == dict.fromkeys(range(capacity), 1) | last


def test_the_last_value_wins_across_the_batches_of_a_stream(create, stored):
    replay = create()
    keys = replay.add(numbered(0, 2), 1)
    batches = replay.stream(1)
    next(batches)
    for priority in (9, 3, 5):
        replay.update_priorities(keys[[0, 0]], [100, priority])
    batches.close()
    assert contents(stored()) == {0: 5, 1: 1}


def test_a_stream_sees_an_update_within_twice_its_look_ahead(create):
    replay = create(5000)
    keys = replay.add(numbered(0, 5000), 1)
    batches = replay.stream(8, look_ahead=4)
    for row in range(8):
        replay.update_priorities(keys[row], 10.0 ** (12 + 2 * row))
        later = [next(batches) for _ in range(2 * 4 + 1)]
        assert np.median(later[-1].data["id"]) == row


@pytest.mark.parametrize("ending", ["close", "sample"])
def test_updates_that_wait_for_a_stream_are_not_lost(create, stored, ending):
    replay = create()
    keys = replay.add(numbered(0, 2), 1)
    batches = replay.stream(1)
    next(batches)
    replay.update_priorities(keys[1], 1e20)
    if ending == "close":
        replay.close()
    else:
        assert set(by_sample(replay, 50)) == {1}
    assert contents(stored())[1] == pytest.approx(1e20)


def test_single_rows_fill_whole_chunks(create, stored, store):
    replay = create(2000)
    for row in range(200):
        replay.add({"id": row, "obs": (row, -row)}, 1)
    layout = stored().layout
    assert store.call("ZCARD", layout.shards[0].scores) == -(-200 // layout.chunk_rows) == 4
    assert list(contents(stored())) == list(range(200))


def test_every_kind_of_field_comes_back_as_it_went_in(create):
    rng, dtypes = np.random.default_rng(0), ["bool", "u1", ">i2", "u8", "f2", "f8", "c8"]
    rows = {dtype: (rng.random((5, 2, 3)) * 100 // 40).astype(dtype) for dtype in dtypes}
    rows["f8"][:, 0] = [np.nan, np.inf, -0.0]
    replay = create(schema={dtype: ((2, 3), dtype) for dtype in dtypes})
    keys = replay.add(rows)
    batch = replay.sample(20)
    for dtype, values in batch.data.items():
        np.testing.assert_array_equal(values, rows[dtype][np.searchsorted(keys, batch.keys)])
        assert values.dtype.name == np.dtype(dtype).name
        assert values.flags.writeable and values.flags.c_contiguous


def test_an_empty_replay_says_so_after_the_timeout(create, name):
    replay = create()
    with pytest.raises(TimeoutError, match=f"{name}.* is empty.* 0.05 s"):
        replay.sample(1, timeout=0.05)
    with pytest.raises(TimeoutError, match="is empty"):
        next(replay.stream(1, timeout=0.05))


def test_a_reader_waits_for_the_first_row(create):
    replay = create()
    writer = threading.Timer(0.1, replay.add, [numbered(4, 5)])
    writer.start()
    assert ids_of(replay.sample(2, timeout=None).data).tolist() == [4, 4]
    writer.join()


def test_a_seed_fixes_the_batches(create, store, name):
    create(5000).add(numbered(0, 5000), np.arange(5000))

    def keys(seed):
        batches = Table.open(store, name, seed).stream(8, lambda: 0.4, 0, prefetch=False)
        return [next(batches).keys.tolist() for _ in range(40)]

    assert keys(1) == keys(1) != keys(2)


def test_an_earlier_learner_cannot_write_back(create, stored):
    keys = create().add(numbered(0, 1), 1)
    old, new = stored(), stored()
    old.write_back.claim(1)
    new.write_back.claim(2)
    new.update_priorities(keys, 2)
    with pytest.raises(SupersededError, match="taken over"):
        old.update_priorities(keys, 3)
    assert contents(new) == {0: 2}


def test_beta_anneals_in_a_line_and_stops_at_1():
    betas = [annealed_beta(0.4, 1000, batches) for batches in (0, 500, 2000)]
    assert betas == pytest.approx([0.4, 0.7, 1])
    assert annealed_beta(0.4, 0, 500) == 0.4
