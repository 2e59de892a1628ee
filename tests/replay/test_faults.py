"""Lost replies, restarts, deletion, and many clients at once."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from replayflow import Replay
from replayflow.pipeline.errors import SupersededError
from replayflow.pipeline.replay.inserting import begin_term
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.store.connection import Store
from tests.support.replays import NUMBERED, assert_consistent, by_sample, contents, ids_of, numbered
from tests.support.servers import Proxy


def test_a_lost_reply_stores_and_counts_once(create, stored, shared_redis, name):
    create(2000).add(numbered(0, 10), 1)
    with closing(Proxy(shared_redis.port)) as proxy, closing(Store(proxy.url)) as lossy:
        table = Table.open(lossy, name)
        proxy.replies_to_lose = 2
        keys = table.add(numbered(10, 110), 1, env_steps=100)
        assert proxy.replies_to_lose == 0
        table.update_priorities(keys, np.arange(10, 110))
    assert contents(stored()) == {row: row if row >= 10 else 1 for row in range(110)}
    assert stored().counters()._asdict().items() >= {"inserted": 110, "env_steps": 100}.items()


def test_rows_and_priorities_survive_a_killed_server(own_redis, name):
    server = own_redis()
    with Replay.create(name, NUMBERED, capacity=500, alpha=1, url=server.url) as replay:
        keys = replay.add(numbered(0, 700), 1)
        replay.update_priorities(keys, np.arange(700))
    server.kill()
    server.start()
    with closing(Store(server.url)) as store:
        table = Table.open(store, name)
        assert contents(table) == {row: row for row in range(200, 700)}
        assert_consistent(table)


def test_an_open_stream_goes_on_after_a_restart(own_redis, name):
    server = own_redis()
    with Replay.create(name, NUMBERED, capacity=500, url=server.url) as replay:
        replay.add(numbered(0, 5), 0)
        batches = replay.stream(4)
        next(batches)
        server.kill()
        server.start()
        replay.add(numbered(5, 6), 1)
        assert [set(ids_of(next(batches).data)) for _ in range(3)][-1] == {5}


@pytest.mark.parametrize("lost", [3, 200], ids=["part of the tail", "whole chunks"])
def test_keys_are_not_reused_after_the_server_loses_its_last_writes(own_redis, name, lost):
    server = own_redis()
    with closing(Store(server.url)) as store:
        Layout.plan(store, name, NUMBERED, 2000, 1).save(store)
        table = Table.open(store, name)
        table.add(numbered(0, 10), 1)
        (log,) = server.folder.glob("appendonlydir/*.incr.aof")
        kept = log.read_bytes()
        lost_keys = table.add(numbered(10, 10 + lost), 1)
        server.kill()
        log.write_bytes(kept)
        server.start()
        new_keys = table.add(numbered(500, 800), 1)
        assert not set(lost_keys) & set(new_keys)
        table.update_priorities(lost_keys, 9)
        assert contents(table) == dict.fromkeys([*range(10), *range(500, 800)], 1)
        assert table.counters().stale_updates == lost
        assert_consistent(table)


def test_a_flushed_script_cache_is_refilled(create, shared_redis):
    replay = create()
    for row in range(2):
        shared_redis.client.script_flush()
        replay.update_priorities(replay.add(numbered(row, row + 1), 0), 1e20**row)
        assert set(by_sample(replay, 20)) == {row}


def test_a_deleted_replays_client_cannot_reach_its_namesake(create, stored, store, shared_redis):
    old = create()
    keys, deleted = old.add(numbered(0, 5)), stored().layout
    deleted.delete(store)
    create().add(numbered(5, 7), 1)
    for call in (
        lambda: old.add(numbered(9, 10)),
        lambda: old.sample(1),
        lambda: len(old),
        lambda: old.update_priorities(keys, 3),
    ):
        with pytest.raises(SupersededError, match="deleted"):
            call()
    old.close()
    deleted.delete(store)
    assert contents(stored()) == {5: 1, 6: 1}
    assert shared_redis.client.keys(f"*{deleted.id}*") == []


def test_a_new_term_stops_the_inserts_of_earlier_ones_on_every_shard(create, stored, store, name):
    public = create(shards=3)
    old, new = (Table.open(store, name, term=term) for term in (1, 2))
    old.add(numbered(0, 1), 1)  # No shard has a term yet, as in a run of the first release.
    for term in (2, 1):
        begin_term(store, name, term)
    for _ in range(3):
        with pytest.raises(SupersededError, match="resumed"):
            old.add(numbered(9, 10), 1, env_steps=1)
    new.add(numbered(1, 2), 1)
    public.add(numbered(2, 3), 1)
    assert sorted(contents(stored())) == [0, 1, 2]
    assert stored().counters().env_steps == 0


def _write(replay, first):
    for row in range(first, first + 500, 50):
        replay.add(numbered(row, row + 1), row + 1)
        replay.add(numbered(row + 1, row + 50), np.arange(row + 1, row + 50) + 1)


@pytest.mark.parametrize("shards", [1, 3])
def test_many_writer_processes(create, stored, shards):
    replay = create(20_000, shards=shards)
    _write(replay, 0)
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=_write, args=(replay, 500 * n)) for n in range(1, 7)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        by_sample(replay, 64)
    assert [writer.exitcode for writer in writers] == [0] * 6
    assert contents(stored()) == {row: row + 1 for row in range(3500)}
    assert_consistent(stored())


def test_forked_readers_draw_different_batches(create):
    replay = create(seed=None)
    replay.add(numbered(0, 1000))
    fork = multiprocessing.get_context("fork")
    drawn = fork.SimpleQueue()
    for _ in range(2):
        reader = fork.Process(target=lambda: drawn.put(by_sample(replay, 20).tolist()))
        reader.start()
        reader.join()
        assert reader.exitcode == 0
    assert drawn.get() != drawn.get()


def test_sampling_while_a_writer_evicts_everything(create, stored):
    replay = create(200)
    replay.add(numbered(0, 200))
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(
            lambda: [replay.add(numbered(row, row + 77)) for row in range(200, 40_000, 77)]
        )
        for batch in replay.stream(64):
            assert len(ids_of(batch.data)) == 64
            replay.update_priorities(batch.keys, 2)
            if writing.done():
                break
        writing.result()
    assert_consistent(stored())
