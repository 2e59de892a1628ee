"""Accelerate, the BLAS of macOS, takes its limit on threads only from the environment."""

import os
from contextlib import nullcontext

import psutil
import pytest

from replayflow.flows.launch.handle import OwnerProcess
from replayflow.pipeline.processes.starters import ExecStarter, ForkServer
from replayflow.pipeline.services.cores import usable_cores
from tests.support.servers import wait_for

VARIABLE = "VECLIB_MAXIMUM_THREADS"


@pytest.fixture(autouse=True)
def all_cores(monkeypatch):
    monkeypatch.setenv(VARIABLE, "64")


def limit_of_new_process(start):
    before = set(psutil.Process().children())
    start()
    [process] = set(psutil.Process().children()) - before
    limit = wait_for(process.environ)[VARIABLE]
    process.kill()
    return limit


@pytest.mark.parametrize("threads", [1, 3])
def test_a_role_that_starts_by_exec_gets_its_own_limit(threads):
    children = []
    limit = limit_of_new_process(lambda: children.append(ExecStarter().spawn(b"", False, threads)))
    children[0].close()
    assert limit == str(threads)


def test_the_fork_server_gets_one_thread():
    servers = []
    limit = limit_of_new_process(lambda: servers.append(ForkServer()))
    servers[0].close()
    assert limit == "1"


def test_the_owner_of_a_local_run_gets_the_learners_limit(tmp_path):
    owners = []
    limit = limit_of_new_process(lambda: owners.append(OwnerProcess(tmp_path, True, True, 3)))
    owners[0].wait()
    assert limit == "3"


@pytest.mark.parametrize(("backend", "limit"), [("torch", min(2, usable_cores())), ("fused", 1)])
def test_a_local_run_in_this_process_sets_the_limit_while_it_lasts(
    trainer, monkeypatch, backend, limit
):
    seen = []
    monkeypatch.setattr(
        "replayflow.pipeline.roles.builder.threadpool_limits",
        lambda *_: seen.append(os.environ[VARIABLE]) or nullcontext(),
    )
    trainer(settings={"learn.threads": 2, "learn.backend": backend, "steps": 300}).train()
    assert (seen, os.environ[VARIABLE]) == ([str(limit)], "64")
