"""Redis restarts, stays away, or runs out of memory or disk."""

import os
import re
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import pytest

from replayflow import Trainer
from replayflow.pipeline.errors import RunFailedError, StoreError
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import Checkpoint, Weights
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.redis_binary import redis_server
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from tests.support.probes import ENDLESS, checkpoint_steps, start_learning, until_learning
from tests.support.servers import wait_for


def assert_resumes(name, **place):
    """It goes on from what is stored, for a thousand steps."""
    with Workspace(**place) as workspace:
        steps = Table.open(workspace.store, name).counters().env_steps
        [result] = Trainer.resume(name, steps=steps + 1000, **place).result()
    assert result.state == "finished"
    assert result.env_steps >= steps + 1000 > 1000
    assert result.learner_steps > 0


def append_only_file(folder):
    [file] = folder.glob("appendonlydir/*.incr.aof")
    return file


def test_a_run_outlasts_a_restart_of_the_users_redis(trainer, own_redis):
    server = own_redis()
    job = trainer(settings={"steps": ENDLESS}, url=server.url).train_async()
    before = until_learning(job)
    server.kill()
    server.start()
    after = next(e for e in job if e.ended or e.learner_steps > before.learner_steps + 300)
    job.cancel()
    assert after.state == "running"
    assert job.result()[0].state == "stopped"


def test_a_local_run_fails_when_redis_stays_away(trainer, own_redis):
    server = own_redis()
    settings = {"steps": ENDLESS, "recovery.redis_wait_seconds": 1}
    job = trainer(settings=settings, url=server.url).train_async()
    until_learning(job)
    server.kill()
    with pytest.raises(RunFailedError, match=r"no answer for 1 s.*Bring it back, then resume"):
        job.result()


def test_every_process_leaves_when_redis_stays_away(commands, prefect_environment, own_redis, name):
    server = own_redis()
    cli = commands(REPLAYFLOW_REDIS_URL=server.url, **prefect_environment)
    process, _ = start_learning(cli, name, "--set", "recovery.redis_wait_seconds=1")
    server.kill()
    assert "no answer for 1 s" in process.communicate()[1]
    assert process.returncode == 1
    assert not cli.processes()
    server.start()
    assert cli.json("status", name)[0]["state"] == "failed"


def test_the_memory_limit_fails_a_run_with_a_checkpoint(trainer, own_redis, name, tmp_path):
    server = own_redis()
    job = trainer(settings={"steps": ENDLESS}, url=server.url).train_async()
    until_learning(job)
    server.client.config_set("maxmemory", 1)
    with pytest.raises(RunFailedError, match=r"memory limit.*Raise its maxmemory") as raised:
        job.result()
    with closing(Store(server.url)) as store:
        assert checkpoint_steps(store, name) == raised.value.results[0].learner_steps > 0
    server.client.config_set("maxmemory", 0)
    assert_resumes(name, url=server.url, home=tmp_path)


class Disk(NamedTuple):
    place: dict
    fill: Callable[[], object]
    free: Callable[[], object]


@pytest.fixture
def disk(tmp_path, own_redis, monkeypatch):
    """A home on a small tmpfs. Where mounting is not allowed, a Redis with a file size limit."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = shlex.join(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", str(folder)])
    if subprocess.run(mount, shell=True, capture_output=True).returncode == 0:
        ballast = folder / "ballast"

        def fill():
            with pytest.raises(OSError, match="No space"):
                ballast.write_bytes(bytes(17 << 20))

        yield Disk({"url": None, "home": folder / "home"}, fill, ballast.unlink)
        subprocess.run(["umount", "--lazy", folder], check=True)
        return
    if not hasattr(resource, "prlimit"):
        pytest.skip("This system can neither mount a tmpfs nor limit another process's files.")
    # Past its limit a write then fails as on a full disk, instead of killing the process.
    program, wrapper = os.environ.get("TEST_REDIS_SERVER") or redis_server(), folder / "server"
    wrapper.write_text(f"#!/bin/sh\ntrap '' XFSZ\nexec {shlex.quote(program)} \"$@\"\n")
    wrapper.chmod(0o700)
    monkeypatch.setenv("TEST_REDIS_SERVER", str(wrapper))
    server = own_redis()

    def limit(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def free():
        limit(resource.RLIM_INFINITY)
        wait_for(lambda: server.client.info()["aof_last_write_status"] == "ok")

    yield Disk({"url": server.url, "home": tmp_path}, lambda: limit(1), free)


def test_a_full_disk_fails_a_run(trainer, disk, name):
    job = trainer(settings={"steps": ENDLESS}, **disk.place).train_async()
    until_learning(job)
    disk.fill()
    with pytest.raises(RunFailedError, match=r"disk.*Free some space, then resume"):
        job.result()
    disk.free()
    assert_resumes(name, **disk.place)


def test_a_checkpoint_cut_off_on_its_way_to_the_disk_leaves_the_previous(
    trainer, own_redis, name, tmp_path
):
    server = own_redis()
    trainer(url=server.url).train()
    with closing(Store(server.url)) as store:
        run, file = Run.open(store, name), append_only_file(server.folder)
        previous = checkpoints.load_checkpoint(run)
        checkpoints.save_checkpoint(run, Checkpoint(Weights(9, 9, bytes(5000)), bytes(5000)))
        server.kill()
        file.write_bytes(file.read_bytes()[:-2500])  # The weights are whole, the optimizer is not.
        server.start()
        assert checkpoints.load_checkpoint(run) == previous
    assert_resumes(name, url=server.url, home=tmp_path)


FILL = """
import resource, sys
from replayflow.pipeline.services.workspace import Workspace
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
with Workspace(home=sys.argv[1], create=True) as workspace:
    for _ in range(9):
        workspace.store.call("APPEND", "replayflow:rows", bytes(20_000))
"""


def test_a_limit_on_file_size_is_named_at_once_and_what_fitted_is_kept(tmp_path):
    done = subprocess.run([sys.executable, "-c", FILL, tmp_path], capture_output=True, text=True)
    assert re.search(r"DiskFullError.*ulimit -f", done.stderr)
    assert (tmp_path / "redis" / "log").read_text().count("Ready to accept") == 1
    with Workspace(home=tmp_path) as workspace:
        assert workspace.store.call("STRLEN", "replayflow:rows") == 40_000


def test_a_damaged_tail_is_refused_with_a_command_that_mends_it(trainer, name, tmp_path):
    home = tmp_path / "my runs"
    trainer(url=None, home=home).train()
    with append_only_file(home / "redis").open("ab") as file:
        file.write(b"not a command" * 100)
    with pytest.raises(StoreError, match="append-only file is damaged") as raised:
        Trainer.resume(name, home=home)
    [remedy] = re.findall(r"(?m)^  (.*--fix.*)$", str(raised.value))
    subprocess.run(shlex.split(remedy), input=b"y\n", check=True, capture_output=True)
    assert_resumes(name, home=home)
