"""Inspecting a replay, and exporting its rows."""

import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from replayflow.pipeline.replay.npz import export_replay, open_npz
from replayflow.pipeline.replay.scanning import inspect
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.store.connection import Store
from tests.support.replays import ids_of, numbered


def test_inspect_with_no_writer(create, stored):
    with create(1000, alpha=0.5) as replay:
        keys = replay.add(numbered(0, 1200), np.arange(1200))
        replay.sample(30)
        replay.update_priorities(keys[:2], 1)
    report = inspect(stored())
    counts = {"size": 1000, "inserted": 1200, "evicted": 200, "sampled": 30, "stale_updates": 2}
    assert report.items() >= counts.items()
    assert report["priority"] == pytest.approx(
        {"min": 200, "p10": 299.9, "median": 699.5, "mean": 699.5, "p90": 1099.1, "max": 1199}
    )
    assert 1000 * 20 < report["bytes"] < 1000 * 40
    assert 0 <= report["age_seconds"]["min"] <= report["age_seconds"]["max"] < 3600


@pytest.mark.parametrize("shards", [1, 3])
def test_export_with_no_writer(create, stored, tmp_path, shards):
    with create(5000, alpha=0.6, shards=shards) as replay:
        replay.add(numbered(0, 1234), np.arange(1234))
    assert export_replay(stored(), tmp_path / "rows.npz") == 1234
    with np.load(tmp_path / "rows.npz") as file:
        assert ids_of(file).tolist() == list(range(1234))
        np.testing.assert_allclose(file["priority"], np.arange(1234), rtol=1e-6)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npz"]


def test_an_empty_replay(create, stored, tmp_path):
    create()
    assert inspect(stored())["priority"]["mean"] is None
    assert export_replay(stored(), tmp_path / "rows.npz") == 0
    with np.load(tmp_path / "rows.npz") as file:
        assert file["obs"].shape == (0, 2)


def test_a_field_named_priority_is_kept(create, stored, tmp_path):
    create(schema={"priority": ((), "int8")}).add({"priority": 7}, 2)
    export_replay(stored(), tmp_path / "rows.npz")
    with np.load(tmp_path / "rows.npz") as file:
        assert (file["priority"].tolist(), file["_priority"].tolist()) == ([7], [2])


def test_export_holds_a_block_and_not_the_replay(create, stored, tmp_path):
    replay = create(2048, {"obs": ((4, 128, 128), "uint8")})
    for _ in range(32):
        replay.add({"obs": np.zeros((64, 4, 128, 128), np.uint8)})
    tracemalloc.start()
    try:
        assert export_replay(stored(), tmp_path / "rows.npz") == 2048
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2048 * 4 * 128 * 128 / 4


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_file_is_read_a_block_at_a_time(tmp_path, order):
    values = np.arange(30).reshape(5, 2, 3).copy(order)
    np.savez_compressed(tmp_path / "rows.npz", x=values)
    with open_npz(tmp_path / "rows.npz") as arrays:
        parts = [arrays["x"].read(3), arrays["x"].read(3)]
    assert [len(part) for part in parts] == [3, 2]
    np.testing.assert_array_equal(np.concatenate(parts), values)


def test_a_file_that_is_no_archive(tmp_path):
    (tmp_path / "rows.npz").write_text("text")
    with pytest.raises(ValueError, match="is not a sound"), open_npz(tmp_path / "rows.npz"):
        pass


def test_a_server_that_cannot_measure_its_keys_is_inspected_all_the_same(create, own_redis, name):
    server = own_redis("--rename-command", "MEMORY", "")
    with create(url=server.url) as replay, closing(Store(server.url)) as store:
        replay.add(numbered(0, 10))
        report = inspect(Table.open(store, name))
    assert (report["size"], report["bytes"]) == (10, None)
