"""The replay on a Redis Cluster of three primaries."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from replayflow.pipeline.replay.audit import mend
from replayflow.pipeline.replay.inserting import _TERM
from replayflow.pipeline.replay.scanning import inspect
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.store.connection import Store
from tests.support.replays import (
    assert_consistent,
    assert_drawn_in_proportion,
    by_sample,
    by_stream,
    contents,
    ids_of,
    numbered,
)
from tests.support.servers import wait_for


@pytest.fixture
def url(cluster):
    return cluster.url


def test_every_primary_holds_rows(create, stored, cluster):
    create(6000).add(numbered(0, 3000), 2)
    shards = stored().layout.shards
    assert {cluster.owner(shard.rows) for shard in shards} == set(cluster.nodes)
    assert all(cluster.owner(shard.rows).client.hlen(shard.rows) > 10 for shard in shards)
    report = inspect(stored())
    assert (report["size"], report["shards"], report["priority"]["mean"]) == (3000, 3, 2)
    assert report["bytes"] > 3000 * 20


@pytest.mark.parametrize("draw", [by_sample, by_stream])
def test_primaries_of_very_unequal_mass(create, draw):
    replay = create(6000)
    keys = replay.add(numbered(0, 3000))
    masses = np.array([1, 8, 50])[keys >> 55] * np.random.default_rng(0).lognormal(0, 1, 3000)
    replay.update_priorities(keys, masses)
    assert_drawn_in_proportion(draw(replay), masses)


def test_a_reshard_during_inserts_and_sampling_loses_nothing(create, stored, cluster):
    replay, stop = create(1_000_000), threading.Event()
    replay.add(numbered(0, 1000), 1)
    added, updated = [1000], set()

    def write():
        for first in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1000, 37)):
            replay.add(numbered(first, first + 37), 1)
            added.append(first + 37)

    def learn():
        for batch in itertools.takewhile(lambda _: not stop.is_set(), replay.stream(32)):
            replay.update_priorities(batch.keys, 2)
            updated.update(ids_of(batch.data).tolist())

    def both_go_on():
        writes, updates = len(added), len(updated)
        wait_for(
            lambda: (
                any(client.done() for client in clients)
                or (len(added) > writes + 3 and len(updated) > updates + 100)
            )
        )

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(write), pool.submit(learn)]
        try:
            for shard in stored().layout.shards:
                both_go_on()
                source = cluster.owner(shard.state)
                cluster.move_slot(shard.state, meanwhile=lambda: stop.wait(0.2))
                assert source.client.keys(shard.state) == []
            both_go_on()
        finally:
            stop.set()
        for client in clients:
            client.result()
    replay.close()
    assert contents(stored()) == {row: 2 if row in updated else 1 for row in range(added[-1])}
    assert_consistent(stored())


def test_scripts_and_scans_reach_every_primary(create, stored, store, name):
    create(6000).add(numbered(0, 3000), 1)
    shards = stored().layout.shards
    assert set(store.scan(f"*{name}*:rows")) == {shard.rows for shard in shards}
    store.call("SCRIPT FLUSH")
    store.calls([_TERM.command([shard.state], 7) for shard in shards])
    assert store.calls([("HGET", shard.state, "term") for shard in shards]) == [b"7"] * 3
    assert mend(store, name) == []


def test_a_new_process_connects_after_the_node_in_the_url_was_failed_over(
    create, store, cluster, name
):
    with create(6000) as replay:
        replay.add(numbered(0, 3000), 1)
    cluster.fail_over(cluster.nodes[0])
    with closing(Store(store.url)) as later:
        table = Table.open(later, name)
        table.add(numbered(3000, 4000), 1)
        assert sorted(contents(table)) == list(range(4000))
