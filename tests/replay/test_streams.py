"""Streams under a user's own loop: errors, forks, and garbage collection."""

import itertools
import multiprocessing
import pickle

import numpy as np
import pytest

from pipeline.replay.scanning import inspect
from tests.replay.checks import numbered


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
