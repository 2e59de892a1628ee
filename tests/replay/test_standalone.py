"""`Replay` as a product of its own."""

import subprocess
import sys

import psutil
import pytest

from replayflow import Replay
from tests.support.replays import NUMBERED, by_sample, numbered
from tests.support.servers import wait_for

SCRIPT = """
import sys
from replayflow import Replay

replay = Replay.create("demo", {"x": ((), "int64")}, capacity=10, home=sys.argv[1])
replay.add({"x": [1, 2]})
batches = replay.stream(2)
replay.update_priorities(next(batches).keys, 1)
print([name for name in ("torch", "prefect", "redis") if name in sys.modules])
"""


def servers_of(home):
    """The embedded server and its keeper work in the home."""
    processes = psutil.process_iter(["cwd"])
    return [each for each in processes if (each.info["cwd"] or "").startswith(str(home))]


def test_a_script_loads_neither_torch_nor_prefect_and_need_not_close(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("['redis']\n", "", 0)
    wait_for(lambda: not servers_of(tmp_path), 30)


def test_the_embedded_server_keeps_rows_and_leaves_no_process(tmp_path):
    with Replay.create("demo", NUMBERED, capacity=100, home=tmp_path) as replay:
        keys = replay.add(numbered(0, 10), 0)
        replay.update_priorities(keys[3], 1)
        Replay.open("demo", home=tmp_path).close()
        assert servers_of(tmp_path), "the first holder still needs it"
    wait_for(lambda: not servers_of(tmp_path), 30)
    with Replay.open("demo", home=tmp_path) as replay:
        assert (len(replay), set(by_sample(replay, 50))) == (10, {3})
    wait_for(lambda: not servers_of(tmp_path), 30)


def test_opening_in_a_mistyped_home_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="Nothing is stored"):
        Replay.open("demo", home=tmp_path / "typo")
    assert list(tmp_path.iterdir()) == []
