"""Images are stored a frame at a time, once each, and come back byte for byte."""

import numpy as np
import pytest

from replayflow.pipeline.replay.scanning import blocks
from tests.support.replays import assert_consistent


def episode(rng, steps, n_step=3, side=24):
    """Transitions of noise, stacked by 4. The first stacks are padded with black frames."""
    frames = rng.integers(256, size=(steps + 4, side, side), dtype=np.uint8)
    frames[:3] = 0
    stacks = np.stack([frames[step : step + 4] for step in range(steps + 1)])
    return {"obs": stacks[:-1], "next_obs": stacks[np.minimum(np.arange(steps) + n_step, steps)]}


def schema_of(rows):
    return {name: (values.shape[1:], values.dtype) for name, values in rows.items()}


def assert_same_bytes(got, rows):
    for name, values in got.items():
        assert (values.dtype, values.shape[1:]) == (rows[name].dtype, rows[name].shape[1:])
        assert values.tobytes() == rows[name][got["id"]].tobytes()


def stored_frames(table):
    (shard,) = table.layout.shards
    return sum(b":" in field for field in table.store.call("HKEYS", shard.rows))


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("channels", [1, 3], ids=["channels first", "channels last"])
def test_stacked_frames_come_back_identical(create, stored, channels, shards):
    rng = np.random.default_rng(0)
    episodes = [episode(rng, steps) for steps in (1, 2, 70, 150)]
    rows = {
        name: np.moveaxis(np.concatenate([each[name] for each in episodes]), 1, channels)
        for name in ("obs", "next_obs")
    }
    rows["id"] = np.arange(223)
    replay = create(4096, schema_of(rows), shards=shards)
    replay.add(rows)
    seen = []
    for block, _ in blocks(stored()):
        assert_same_bytes(block, rows)
        seen += block["id"].tolist()
    assert sorted(seen) == list(range(223))
    assert_same_bytes(replay.sample(2500).data, rows)
    batches = replay.stream(4)
    for _ in range(20):
        assert_same_bytes(next(batches).data, rows)


@pytest.mark.parametrize("channels", [1, 3], ids=["channels first", "channels last"])
def test_a_collectors_flush_is_one_chunk_with_each_frame_once(create, stored, channels):
    whole = episode(np.random.default_rng(0), 100)
    rows = {name: np.moveaxis(values[10:74], 1, channels) for name, values in whole.items()}
    rows |= {"action": np.zeros(64, np.int64), "reward": np.zeros(64), "id": np.arange(64)}
    create(4096, schema_of(rows)).add(rows)
    assert stored_frames(stored()) == 64 + 3 + 3


def test_images_beside_vectors_and_other_large_fields(create):
    rng = np.random.default_rng(0)
    rows = {
        "id": np.arange(90),
        "obs.colour": rng.integers(256, size=(90, 20, 30, 3), dtype=np.uint8),
        "obs.film": rng.integers(256, size=(90, 2, 16, 16, 3), dtype=np.uint8),
        "obs.depth": rng.random((90, 20, 20), np.float32),
        "obs.lidar": rng.random((90, 360)),
        "obs.blank": np.zeros((90, 2, 32, 32), bool),
        "obs.joints": rng.random((90, 7), np.float32),
    }
    replay = create(schema=schema_of(rows))
    replay.add({name: values[0] for name, values in rows.items()})
    replay.add({name: values[:0] for name, values in rows.items()})
    replay.add({name: values[1:] for name, values in rows.items()})
    assert len(replay) == 90
    assert_same_bytes(replay.sample(500).data, rows)


def test_eviction_leaves_no_frame_behind(create, stored):
    rng = np.random.default_rng(0)
    rows = {**episode(rng, 400), "id": np.arange(400)}
    replay = create(100, schema_of(rows))
    replay.add(rows)
    batch = replay.sample(1000)
    assert batch.data["id"].min() == 300
    assert_same_bytes(batch.data, rows)
    assert_consistent(stored())
    replay.add({name: np.zeros_like(values[:100]) for name, values in rows.items()})
    assert stored_frames(stored()) == -(-100 // stored().layout.chunk_rows)


def test_a_chunk_evicted_before_its_frames_are_read_is_drawn_again(create, stored, monkeypatch):
    rows = {**episode(np.random.default_rng(0), 96), "id": np.arange(96)}
    replay = create(64, schema_of(rows))
    replay.add({name: values[:64] for name, values in rows.items()})
    table = stored()
    read_chunks = table.store.calls

    def read_then_evict(commands):
        monkeypatch.undo()
        replies = read_chunks(commands)
        replay.add({name: values[64:] for name, values in rows.items()})
        return replies

    monkeypatch.setattr(table.store, "calls", read_then_evict)
    batch = table.sample(200, 0.4, 0)
    assert len(batch.keys) == 200
    assert batch.data["id"].min() >= 32
    assert_same_bytes(batch.data, rows)


def test_huge_rows_make_short_chunks(create, stored):
    create(1024, {"obs": ((4, 512, 512), "uint8")})
    assert stored().layout.chunk_rows == 32
