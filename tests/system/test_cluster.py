"""A whole run on a Redis Cluster. tests/replay/test_cluster.py has the replay alone."""

import time

import pytest

from replayflow.pipeline.progress import channel
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import reports
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.checkpoints import load_checkpoint
from replayflow.pipeline.runs.lease import Heartbeat
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.store.clients import read_url
from tests.support.projects import stored_rows
from tests.support.servers import wait_for


@pytest.fixture
def url(cluster):
    return cluster.url


def test_a_reshard_of_its_own_slot_and_a_shards_costs_a_run_nothing(
    trainer, cluster, workspace, name
):
    job = trainer(settings={"steps": 10**9, "replay.capacity": 3_000_000}).train_async()
    run, table = Run.open(workspace.store, name), Table.open(workspace.store, name)

    def trains_on():
        steps = run.signals().learner_steps
        wait_for(lambda: job.done() or run.signals().learner_steps > steps + 30)

    try:
        trains_on()
        shards = table.layout.shards
        assert {
            cluster.owner(s.rows) for s in shards if workspace.store.call("HLEN", s.rows)
        } == set(cluster.nodes)
        early = stored_rows(run)
        for key in (run.keys.run, shards[0].state):
            cluster.move_slot(key, meanwhile=lambda: time.sleep(0.3))
            trains_on()
    finally:
        run.end("time")
    (result,) = job.result()
    rows = stored_rows(run)
    assert (result.state, len(rows)) == ("finished", result.env_steps)
    assert set(early) < set(rows)
    assert load_checkpoint(run).weights.learner_steps == result.learner_steps
    seqs = [event.seq for event in channel.history(workspace.store, name)]
    assert seqs == list(range(1, len(seqs) + 1))

    delete(workspace, name)
    assert not any(node.client.keys(f"*{name}*") for node in cluster.nodes)


def test_the_history_is_thinned_while_its_slot_migrates(new_run, cluster, monkeypatch):
    monkeypatch.setattr(channel, "HISTORY_EVENTS", 6)
    run = new_run()
    source, published = cluster.owner(run.keys.run), []

    def publish_until_thinned():
        if not published:  # With some keys moved, scripts wait for the rest.
            published.append(source.client.xlen(run.keys.history))
            for _ in range(7 - published[0]):
                reports.publish(run, Event(run=run.name, state="running"))

    cluster.move_slot(run.keys.run, meanwhile=publish_until_thinned)
    assert [event.seq for event in channel.history(run.store, run.name)] == [1, 3, 5, 7]


def test_an_owners_lease_outlasts_a_failover_at_the_clusters_default_pace(new_run, cluster):
    """The owner's beat reads every shard, so it stands still until a replica has taken over."""
    run = new_run()
    Heartbeat(run).beat()
    lease_seconds = (
        int(run.store.call("HGET", run.keys.run, "owner_until_ms")) / 1000 - run.store.now()
    )
    [timeout_ms] = cluster.nodes[0].client.config_get("cluster-node-timeout").values()
    assert lease_seconds > int(timeout_ms) / 1000 + 2 * read_url(cluster.url)["socket_timeout"]
