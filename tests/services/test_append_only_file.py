"""An insert is whole or absent, wherever the append-only file is cut."""

import re

import pytest

from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.services.append_only_file import cut_torn_write
from replayflow.pipeline.services.workspace import Workspace
from tests.support.replays import NUMBERED, assert_consistent, contents, numbered

MULTI, EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"


@pytest.fixture
def written(tmp_path):
    """The file, and its bytes before and after an insert that closes, opens and evicts chunks."""
    with Workspace(home=tmp_path, create=True) as workspace:
        Layout.plan(workspace.store, "r", NUMBERED, 64, 1).save(workspace.store)
        table = Table.open(workspace.store, "r")
        table.add(numbered(0, 62), 1)
        [file] = tmp_path.glob("redis/appendonlydir/*.incr.aof")
        before = file.read_bytes()
        table.add(numbered(62, 71), 1)
    return file, before, file.read_bytes()


def test_every_cut_within_an_insert_leaves_the_file_as_it_was_before(written):
    file, before, after = written
    assert after.count(MULTI) == before.count(MULTI) + 1
    file.write_bytes(last := before[before.rindex(MULTI) :])
    for cut in range(len(before) + 1, len(after)):
        with file.open("ab") as log:
            log.write(after[len(before) : cut])
        assert cut_torn_write(file)
        assert file.read_bytes() == last


def test_the_embedded_redis_never_applies_part_of_a_cut_insert(written, tmp_path):
    file, before, after = written
    late_command = [found.start() for found in re.finditer(rb"\*\d+\r\n\$", after)][-4]
    for cut in (late_command, late_command + 1, late_command + 20, len(after) - 1):
        file.write_bytes(after[:cut])
        with Workspace(home=tmp_path) as workspace:
            assert file.read_bytes() == before
            assert f"of {cut - len(before):,} bytes" in (tmp_path / "redis/log").read_text()
            Table.open(workspace.store, "r").add(numbered(100, 101), 1)
        with Workspace(home=tmp_path) as workspace:
            table = Table.open(workspace.store, "r")
            assert list(contents(table)) == [*range(62), 100]
            assert_consistent(table)


@pytest.mark.parametrize("written_bytes", [0, 3, 700])
def test_zeros_at_the_end_are_cut_off_and_kept_aside(written, tmp_path, written_bytes):
    file, before, after = written
    tail = after[len(before) :][:written_bytes] + bytes(4096)
    file.write_bytes(before + tail)
    with Workspace(home=tmp_path) as workspace:
        assert list(contents(Table.open(workspace.store, "r"))) == list(range(62))
    assert file.with_name(f"{file.name}.cut-{len(before)}").read_bytes() == tail


def test_a_value_whose_end_became_zeros_is_never_loaded(tmp_path):
    with Workspace(home=tmp_path, create=True) as workspace:
        for value in (b"old", b"new" * 5000):
            workspace.store.call("SET", "checkpoint", value)
    [file] = tmp_path.glob("redis/appendonlydir/*.incr.aof")
    file.write_bytes(file.read_bytes()[:-4096] + bytes(4096))
    with Workspace(home=tmp_path) as workspace:
        assert workspace.store.call("GET", "checkpoint") == b"old"


SET = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%s\r\n" % (len(EXEC), EXEC)


@pytest.mark.parametrize(
    ("kept", "cut"),
    [
        (SET, MULTI + SET[:-2]),
        (SET, SET[:9]),
        (MULTI + SET + MULTI + SET + EXEC + SET, MULTI + SET),
        (SET + MULTI + SET + EXEC, b""),
        (SET + bytes(9) + SET + MULTI, b""),
        (SET + SET.replace(b"$1\r", b"$9999\r") + MULTI + SET + EXEC, b""),
        (b"", b""),
        (SET, bytes(5000)),
        (SET, MULTI + SET + bytes(len(EXEC))),
        (SET, SET[:-5] + bytes(5)),
        (b"", bytes(3 << 20)),
        (SET + bytes(9) + SET + bytes(9), b""),
    ],
    ids=[
        "EXEC in a value",
        "no transaction",
        "an old open one",
        "whole",
        "damaged",
        "a damaged length",
        "empty",
        "zeros after a write",
        "zeros for an EXEC",
        "zeros for the end of a value",
        "only zeros",
        "damaged before its zeros",
    ],
)
def test_only_a_torn_last_write_is_cut(tmp_path, kept, cut):
    file = tmp_path / "file.aof"
    file.write_bytes(kept + cut)
    assert cut_torn_write(file) == bool(cut)
    assert file.read_bytes() == kept
    assert b"".join(each.read_bytes() for each in tmp_path.glob("file.aof.cut-*")) == cut
