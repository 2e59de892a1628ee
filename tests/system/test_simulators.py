"""Simulators that raise, exit, hang or give NaN."""

import signal
from contextlib import closing, suppress

import numpy as np
import pytest

from replayflow.pipeline.errors import RunFailedError
from replayflow.pipeline.processes.starters import ForkServer
from replayflow.pipeline.processes.supervisor import RoleCrashedError, Supervisor
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.commands import QUICK_FLAGS
from tests.support.probes import FAULTY, checkpoint_steps, checkpoint_tensors, stored_rows


@pytest.fixture(scope="module")
def forks():
    with closing(ForkServer()) as server:
        yield server


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("exit", ["in go_wrong", "SystemExit: 3"]),
        ("die", ["exited with status 3", "the gearbox jammed"]),
        ("hang", ["in go_wrong", "collect.step_timeout_seconds (1)"]),
    ],
)
def test_a_collector_restarts_up_to_its_bound_and_then_fails_the_run(
    new_run, forks, fault, words, monkeypatch
):
    if fault == "hang":  # As with the defaults, a hang outlasts what counts as a spell of health.
        monkeypatch.setattr("replayflow.pipeline.processes.supervisor._HEALTHY_SECONDS", 0.95)
    settings = {
        "env.kwargs.fault": fault,
        "learn.samples_per_insert": "off",
        "collect.step_timeout_seconds": 1 if fault == "hang" else 60,
        "recovery.max_restarts": 1,
    }
    run = new_run(settings, FAULTY, local=False)
    supervisor = Supervisor(run, WorkerId("collector"), forks)
    with Lease(run) as lease:
        while not supervisor.settled.is_set():
            with suppress(RoleCrashedError):
                supervisor.attempt()
    assert lease.last_event.state == "failed"
    assert run.store.fields(run.keys.restarts) == {"collector-0": b"1"}
    for expected in ("collector-0 failed 2 times", *words):
        assert expected in lease.last_event.error


def test_prefect_does_the_restarts_and_the_command_shows_the_traceback(cli, store, name):
    settings = ("--set", "env.kwargs.fault=raise", "--set", "recovery.max_restarts=1")
    done = cli("train", FAULTY, "--run", name, "--collectors", 1, *QUICK_FLAGS, *settings, status=1)
    assert "collector-0 failed 2 times" in done.err
    assert "in go_wrong" in done.err and "RuntimeError: the gearbox jammed" in done.err
    assert checkpoint_steps(store, name) > 0
    assert not cli.processes()


@pytest.mark.parametrize("fault", ["raise", "exit"])
def test_a_local_run_fails_at_once_and_keeps_its_updates(trainer, store, name, fault):
    with pytest.raises(RunFailedError, match="in go_wrong") as raised:
        trainer(FAULTY, {"env.kwargs.fault": fault}).train()
    [result] = raised.value.results
    assert checkpoint_steps(store, name) == result.learner_steps > 0


@pytest.mark.parametrize("field", ["obs", "reward"])
def test_nan_fails_the_run_and_reaches_neither_rows_nor_checkpoint(trainer, store, name, field):
    with pytest.raises(RunFailedError, match=rf"{field}.* is NaN in instance 0"):
        trainer(FAULTY, {"env.kwargs.fault": f"nan {field}"}).train()
    assert checkpoint_steps(store, name) > 0
    for key, values in (stored_rows(store, name) | checkpoint_tensors(store, name)).items():
        assert np.isfinite(values).all(), key


def test_a_frozen_fork_server_is_replaced(new_run, monkeypatch):
    monkeypatch.setattr("replayflow.pipeline.processes.supervisor._FROZEN_SECONDS", 0.2)
    run = new_run({"steps": 100}, local=False)
    with closing(ForkServer()) as frozen, Lease(run) as lease:
        frozen._process.send_signal(signal.SIGSTOP)
        supervisor = Supervisor(run, WorkerId("collector"), frozen)
        with pytest.raises(RoleCrashedError):
            supervisor.attempt()
        supervisor.attempt()
    assert lease.last_event.env_steps >= 100
