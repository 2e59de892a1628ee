"""A replay in which Redis has applied part of an insert is mended, or named as damaged."""

import hiredis
import numpy as np
import pytest

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay import audit
from replayflow.pipeline.replay.audit import mend
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.store.connection import Store
from tests.support.replays import NUMBERED, assert_consistent, contents, numbered


def commands_in(data):
    reader = hiredis.Reader()
    reader.feed(data)
    words = iter(reader.gets, False)
    return [(name.decode(), *rest) for name, *rest in words if name not in (b"MULTI", b"EXEC")]


@pytest.mark.parametrize("frames", [False, True], ids=["records", "frames"])
@pytest.mark.parametrize("later_rows", [0, 5, 70])
def test_every_part_of_an_insert_is_mended(own_redis, frames, later_rows):
    """Redis's own repair applies the part only at the next start, before the writes made since."""
    server = own_redis()
    store = Store(server.url)
    schema = NUMBERED | ({"image": ((1024,), "uint8")} if frames else {})
    Layout.plan(store, "r", schema, 64, 1).save(store)
    [file] = server.folder.glob("appendonlydir/*.incr.aof")

    def logged(first, end):
        rows, start = numbered(first, end), file.stat().st_size
        if frames:
            rows["image"] = np.repeat(rows["id"][:, None], 1024, axis=1).astype(np.uint8)
        if end > first:
            Table.open(store, "r").add(rows, rows["id"] + 1)
        return commands_in(file.read_bytes()[start:])

    def replay(commands):
        store.calls([("FLUSHALL",), *commands])

    logged(0, 62)
    before = commands_in(file.read_bytes())
    insert = logged(62, 66 if frames else 71)
    replay(before)
    later = logged(100, 100 + later_rows)
    mended = 0
    for applied in range(len(insert) + 1):
        replay(before + insert[:applied] + later)
        notes, table = mend(store, "r"), Table.open(store, "r")
        assert not (notes and applied == 0)
        mended += len(notes)
        assert mend(store, "r") == []
        assert_consistent(table)
        stored = contents(table)
        assert stored == {row: row + 1 for row in stored}
        assert len(stored) == table.counters().size >= 55
        assert stored.keys() >= set(range(100, 100 + later_rows)[-55:])
        logged(200, 240)
        assert_consistent(table)
    assert mended > len(insert) // 2


def test_a_score_is_mended_only_beyond_rounding(create, stored, store, name):
    create(shards=2).add(numbered(0, 500), 1)
    scores = stored().layout.shards[1].scores
    [chunk] = store.call("ZRANGE", scores, 0, 0)
    store.call("ZINCRBY", scores, 1e-9, chunk)
    assert mend(store, name) == []
    store.call("ZINCRBY", scores, 0.01, chunk)
    [note] = mend(store, name)
    assert name in note
    assert_consistent(stored())


@pytest.mark.parametrize("lost", ["rows", "masses", "state", "a mass"])
def test_what_no_cut_explains_is_named_as_damage_and_left_alone(create, stored, store, name, lost):
    create().add(numbered(0, 500), 1)
    [shard] = stored().layout.shards
    order = store.call("LRANGE", shard.order, 0, -1)
    if lost == "a mass":
        store.call("HSET", shard.masses, order[2], np.float32([1, np.nan]).tobytes())
    else:
        store.call("DEL", getattr(shard, lost))
    with pytest.raises(InputError, match=f"{name}' is damaged"):
        mend(store, name)
    assert store.call("LRANGE", shard.order, 0, -1) == order


def test_rows_that_arrive_during_the_audit_are_not_taken_for_damage(
    create, stored, store, name, monkeypatch
):
    replay, read = create(100), audit._Shard._read

    def read_beside_a_writer(shard, ids):
        replay.add(numbered(first := stored().counters().inserted, first + 70), 1)
        return read(shard, ids)

    replay.add(numbered(0, 100), 1)
    monkeypatch.setattr(audit._Shard, "_read", read_beside_a_writer)
    [note] = mend(store, name)
    assert "not checked" in note
    assert len(contents(stored())) == 100
