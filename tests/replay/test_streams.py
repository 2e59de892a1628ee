"""Streams under a user's own loop: errors, forks, and garbage collection."""

import itertools
import multiprocessing
import pickle

import numpy as np
import pytest

from replayflow.pipeline.replay.scanning import inspect
from replayflow.pipeline.replay.table import Table
from tests.support.replays import ids_of, numbered


def test_batches_differ_when_each_chunk_has_one_row(create):
    replay = create(2000, {"wide": ((256,), "float32")})
    for _ in range(600):
        replay.add({"wide": np.zeros(256)})
    batches = itertools.islice(replay.stream(4), 40)
    assert len({batch.keys.tobytes() for batch in batches}) == 40


def test_a_stream_goes_on_after_a_timeout(create):
    replay = create()
    batches = replay.stream(2, timeout=0)
    with pytest.raises(TimeoutError):
        next(batches)
    keys = replay.add(numbered(0, 1))
    assert set(next(batches).keys) == set(keys)


def test_a_stream_that_is_closed_in_the_middle_of_a_flush_does_not_deadlock(create, stored):
    replay = create()
    keys, abandoned = replay.add(numbered(0, 4)), replay.stream(2)
    next(abandoned)
    replay.update_priorities(keys, 5)
    store = replay._table.store
    run = store.run
    store.run = lambda *arguments: (abandoned.close(), run(*arguments))[1]
    replay.sample(1)
    assert inspect(stored())["priority"]["min"] == 5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_use_an_inherited_stream_and_its_updates_arrive(create, stored):
    replay = create()
    keys, batches = replay.add(numbered(0, 4)), replay.stream(2)
    next(batches)

    def child():
        for _ in range(5):
            next(batches)
        replay.update_priorities(keys[:1], 50)
        replay.close()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0 and inspect(stored())["priority"]["max"] == 50


def test_a_pickled_replay_opens_the_same_rows(create):
    replay = create()
    replay.add(numbered(0, 4))
    with pickle.loads(pickle.dumps(replay)) as copy:
        assert len(copy) == 4


@pytest.mark.parametrize("shards", [1, 3])
def test_rows_stay_right_while_a_small_cache_and_the_replay_turn_over(create, store, name, shards):
    replay, table = create(1200, shards=shards), Table.open(store, name, 0, cache_bytes=4000)
    key_of = {}
    for first in range(0, 4000, 100):
        keys = replay.add(numbered(first, first + 100))
        key_of |= dict(enumerate(keys.tolist(), first))
        batch = table.sample(64, 0, None)
        assert [key_of[number] for number in ids_of(batch.data)] == batch.keys.tolist()


def test_a_stack_is_the_streams_batches(create, store, name):
    create(5000).add(numbered(0, 5000), np.arange(5000))
    batches = Table.open(store, name, 0).stream(8, lambda: 0, None, prefetch=False)
    stacks = list(itertools.islice(Table.open(store, name, 0).stacks(8, None, 16, False), 3))
    assert max(len(stack.keys) for stack in stacks) > 8
    for stack in stacks:
        for ids in stack.data["id"]:
            assert ids.tolist() == next(batches).data["id"].tolist()
