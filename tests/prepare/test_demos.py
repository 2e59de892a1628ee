"""Demonstrations are kept, have their own priorities, and fill their share of each batch."""

import numpy as np
import pytest

from replayflow import Trainer
from replayflow.pipeline.replay.batch_sampler import BatchSampler
from replayflow.pipeline.replay.npz import export_replay
from replayflow.pipeline.replay.scanning import inspect
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.run import Run, is_taken
from replayflow.pipeline.services.workspace import Workspace

COUNT = 150
OFFLINE = {"collect.collectors": 0, "steps": None, "learner_steps": 20}


@pytest.fixture
def demos(tmp_path):
    """Settings with rows whose rewards, -1 down to -150, CartPole never gives."""
    obs, next_obs = np.random.default_rng(0).uniform(-1, 1, (2, COUNT, 4)) * [0.01, 0.2, 0.01, 0.3]
    index = np.arange(COUNT)
    arrays = {"action": index % 2, "reward": -1 - index, "terminated": index % 9 == 0}
    np.savez(tmp_path / "demos.npz", obs=obs, next_obs=next_obs, **arrays)
    return {"preload": tmp_path / "demos.npz", "replay.demo_share": 0.25, "replay.priority": True}


def exported(store, name, folder):
    export_replay(Table.open(store, name), folder / "rows.npz", force=True)
    return dict(np.load(folder / "rows.npz"))


def has_all_demos(rows):
    return sorted(-rows["reward"][rows["demo"]]) == list(range(1, COUNT + 1))


@pytest.mark.parametrize("shards", [1, 3])
def test_they_outlive_evictions_resumes_and_from(
    trainer, store, name, url, tmp_path, demos, shards
):
    small = {"replay.capacity": 210, "replay.shards": shards}
    trainer(settings=demos | small | {"steps": 500}).train()
    before = exported(store, name, tmp_path)
    Trainer.resume(name, steps=900, url=url, home=tmp_path).result()
    rows, figures = exported(store, name, tmp_path), inspect(Table.open(store, name))
    assert has_all_demos(rows) and (figures["demos"], figures["size"]) == (COUNT, 210)
    assert figures["evicted"] > 2 * 210
    assert (rows["priority"] != before["priority"])[rows["demo"]].mean() > 0.3

    trainer(settings=small | {"from_run": name, "steps": 500}, run=f"{name}2").train()
    assert has_all_demos(exported(store, f"{name}2", tmp_path))
    assert Run.open(store, f"{name}2").config.replay.demo_share == 0.25

    with Workspace(url, tmp_path) as workspace:
        delete(workspace, name)
    assert not store.call("KEYS", f"replayflow:{{{name}[}}/]*")


def test_each_batch_has_its_share_and_each_table_its_priorities(
    new_run, store, name, tmp_path, demos
):
    new_run(demos | {"replay.alpha": 1})
    table, rows = Table.open(store, name, seed=0), exported(store, name, tmp_path)
    table.add({k: rows[k] for k in table.layout.fields} | {"reward": np.ones(COUNT)}, 1e9)
    batches = BatchSampler(table, 0.25, 16, 16, False, 1)
    for _ in range(10):
        data, keys, weights = batches.take(3, beta=1)
        assert (data["reward"][:, :4] < 0).all() and (data["reward"][:, 4:] == 1).all()
        assert (weights[:, :4].max(axis=1) == 1).all() and (weights[:, 4:].max(axis=1) == 1).all()
        batches.update_priorities(keys, np.abs(data["reward"]) + 100.5)
    batches.close()
    rows = exported(store, name, tmp_path)
    updated = rows["priority"] == np.abs(rows["reward"]) + 100.5
    assert updated[rows["demo"]].any() and updated[~rows["demo"]].any()
    assert set(rows["priority"][~updated]) <= {1, 1e9}


def test_an_offline_run_may_have_nothing_else(trainer, demos):
    (result,) = trainer(settings=demos | OFFLINE).train()
    assert (result.state, result.learner_steps) == ("finished", 20)


def test_a_share_of_nothing_is_refused(trainer, store, name, url, tmp_path):
    with pytest.raises(ValueError, match=r"replay\.demo_share needs demonstrations"):
        trainer(settings={"replay.demo_share": 0.5}).train()
    assert not is_taken(store, name)
    trainer(settings={"steps": 300}).train()
    with pytest.raises(ValueError, match="began without any"):
        Trainer.resume(name, steps=600, set={"replay.demo_share": 0.5}, url=url, home=tmp_path)


def test_an_offline_run_makes_room_for_its_file_or_says_what_it_drops(
    new_run, store, name, tmp_path
):
    obs = np.zeros((100_500, 4), np.float32)
    zeros = dict.fromkeys(("action", "reward", "terminated"), obs[:, 0])
    np.savez(tmp_path / "large.npz", obs=obs, next_obs=obs, **zeros)
    settings = OFFLINE | {"preload": tmp_path / "large.npz"}
    new_run(settings)
    assert Table.open(store, name).counters().size == 100_500
    with pytest.warns(UserWarning, match="oldest 99,500 did not fit"):
        new_run(settings | {"replay.capacity": 1000}, name=f"{name}2")
