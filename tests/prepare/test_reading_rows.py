"""Whoever reads a run's rows gets all of them, or an error and nothing stored."""

import pytest

from replayflow import Config, Replay
from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.replay import scanning
from replayflow.pipeline.replay.npz import export_replay
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import catalog
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.trials import free_rows
from replayflow.pipeline.services.workspace import Workspace
from tests.support.commands import QUICK
from tests.support.replays import NUMBERED, ids_of, numbered


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(scanning, "_BLOCK_CHUNKS", 1)


@pytest.fixture
def workspace(url, tmp_path):
    with Workspace(url, tmp_path) as opened:
        yield opened


def start_from(workspace, source, meter=lambda *_: None, **settings):
    config = Config.load(env="CartPole-v1", set=QUICK, from_run=source, **settings)
    return create(workspace, plan(config, f"{source}-heir", True), meter=meter)


def before_command(monkeypatch, store, command, number, act):
    """Calls `act` just before `store` sends `command` for that time."""
    call, seen = store.call, []

    def call_later(*words):
        if words[0] == command:
            seen.append(words)
            if len(seen) == number:
                act()
        return call(*words)

    monkeypatch.setattr(store, "call", call_later)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("is_taken_again", [False, True])
def test_an_export_of_a_replay_that_is_deleted_meanwhile_fails_and_leaves_no_file(
    workspace, store, url, name, tmp_path, monkeypatch, shards, is_taken_again
):
    def fill():
        with Replay.create(name, NUMBERED, capacity=5000, shards=shards, url=url) as replay:
            replay.add(numbered(0, 2000))

    def delete():
        catalog.delete(workspace, name)
        if is_taken_again:
            fill()

    fill()
    before_command(monkeypatch, store, "HMGET", 5, delete)
    with pytest.raises(SupersededError, match=f"'{name}' was deleted while"):
        export_replay(Table.open(store, name), tmp_path / "out" / "rows.npz")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_replay_that_is_deleted_meanwhile_is_not_described(
    workspace, store, url, name, monkeypatch
):
    with Replay.create(name, NUMBERED, capacity=5000, url=url) as replay:
        replay.add(numbered(0, 2000))
    before_command(monkeypatch, store, "HMGET", 5, lambda: catalog.delete(workspace, name))
    with pytest.raises(SupersededError, match="was deleted while"):
        scanning.inspect(Table.open(store, name))


@pytest.mark.parametrize("shards", [1, 3])
def test_newer_rows_make_up_for_those_that_are_evicted_before_they_are_read(
    store, url, name, shards
):
    with Replay.create(name, NUMBERED, capacity=1000, shards=shards, url=url) as replay:
        replay.add(numbered(0, 1500))
        size, reader = len(replay), scanning.blocks(Table.open(store, name))
        ids = ids_of(next(reader)[0]).tolist()
        replay.add(numbered(1500, 2010))
        for number, (rows, _) in enumerate(reader):
            ids += ids_of(rows).tolist()
            replay.add(numbered(2010 + 7 * number, 2017 + 7 * number))
    assert len(set(ids)) == len(ids) == size
    assert shards > 1 or ids == sorted(ids)


def test_a_replay_that_has_lost_rows_is_not_read_as_whole(store, url, name):
    with Replay.create(name, NUMBERED, capacity=1000, url=url) as replay:
        replay.add(numbered(0, 500))
    table = Table.open(store, name)
    [shard] = table.layout.shards
    store.call("HDEL", shard.rows, store.call("LINDEX", shard.order, 2))
    with pytest.raises(InputError, match="is damaged"):
        list(scanning.blocks(table))


@pytest.mark.parametrize("how", ["delete", "lose in a sweep"])
def test_no_run_starts_from_rows_that_are_deleted_as_they_are_copied(
    trainer, workspace, store, name, how
):
    trainer(settings={"steps": 300}).train()

    def delete(*_):
        if how == "delete":
            catalog.delete(workspace, name)
        else:
            free_rows(Run.open(store, name))

    with pytest.raises(InputError, match=f"'{name}' was deleted while"):
        start_from(workspace, name, delete)
    assert find(store, f"{name}-heir") is None


def test_no_run_gets_the_rows_of_another_that_has_taken_its_sources_name(
    trainer, new_run, workspace, store, name, monkeypatch
):
    trainer(settings={"steps": 300}).train()

    def replace_source():
        catalog.delete(workspace, name)
        new_run()

    before_command(monkeypatch, workspace.store, "SADD", 1, replace_source)
    with pytest.raises(InputError, match=f"'{name}' was deleted while"):
        start_from(workspace, name)
    assert find(store, f"{name}-heir") is None


def test_a_run_that_was_killed_as_it_loaded_gives_no_part_of_its_rows(
    trainer, workspace, store, name, tmp_path, monkeypatch
):
    def die(*_):
        raise KeyboardInterrupt

    trainer(settings={"steps": 300}).train()
    monkeypatch.setattr(
        "replayflow.pipeline.prepare.create.remove", lambda *_: None
    )  # As after kill -9.
    with pytest.raises(KeyboardInterrupt):
        start_from(workspace, name, die)
    killed = Table.open(store, f"{name}-heir")
    assert 0 < killed.counters().size < 300
    with pytest.raises(InputError, match="only a part of its first rows"):
        export_replay(killed, tmp_path / "rows.npz")
    with pytest.raises(InputError, match="only a part of its first rows"):
        start_from(workspace, f"{name}-heir")
    assert not (tmp_path / "rows.npz").exists()
    assert start_from(workspace, f"{name}-heir", fresh_replay=True).record.ready
