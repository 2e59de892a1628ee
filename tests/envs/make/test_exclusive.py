"""Simulators that exist once in a process, or once on a machine."""

from contextlib import closing

import numpy as np
import psutil
import pytest

from replayflow.pipeline.errors import SimulatorError
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.run import Run
from tests.support.instances import idle, planned, started
from tests.support.probes import stored_rows
from tests.support.simulators.basic import Breaking, Counting, Licensed, SharedClock


def test_with_a_process_for_each_instance_every_row_is_true(trainer, store, name):
    settings = {"env.exclusive": "process", "agent.n_step": 1, "steps": 300, "eval.episodes": 1}
    alone = {"collect.collectors": 1, "collect.num_envs": 2}
    before = psutil.Process().children()
    assert trainer(SharedClock, settings | alone).train()[0].eval_return == 20
    rows = stored_rows(store, name)
    assert len(rows["obs"]) >= 300 and (rows["next_obs"] == rows["obs"] + 1).all()
    assert set(psutil.Process().children()) <= set(before)


def test_a_simulator_in_its_own_process_gives_its_traceback():
    env = started(lambda: Breaking(after=0), {"env.exclusive": "process"}, 1)
    with closing(env), pytest.raises(SimulatorError, match=r"(?s)in step.*the simulator broke"):
        idle(env)


def test_a_simulator_that_exists_once_is_found_at_the_start(tmp_path):
    with pytest.raises(ValueError, match=r"(?s)BlockingIOError.*env.exclusive=machine"):
        planned(Licensed, {"env.kwargs.file": str(tmp_path / "licence")})


@pytest.mark.parametrize("local", [True, False])
def test_one_simulator_on_a_machine_collects_and_evaluates(
    trainer, store, name, tmp_path, monkeypatch, request, local
):
    if not local:
        for variable, value in request.getfixturevalue("prefect_environment").items():
            monkeypatch.setenv(variable, value)
    settings = {"env.exclusive": "machine", "env.kwargs.file": str(tmp_path / "licence")}
    alone = {"collect.collectors": 1, "collect.num_envs": 1, "eval.every": 300, "agent.n_step": 2}
    assert trainer(Licensed, settings | alone, local=local).train()[0].eval_return == 7
    assert len(read_evaluations(Run.open(store, name))) > 1
    rows = stored_rows(store, name)
    steps = rows["next_obs"][:, 0] - rows["obs"][:, 0]
    assert len(steps) >= 1000 and np.allclose(rows["discount"], 0.99**steps)


def test_what_would_need_a_second_simulator_is_refused_by_name(trainer):
    machine = {"env.exclusive": "machine"}
    with pytest.raises(ValueError, match="cannot be parallel"):
        trainer(Counting, machine, runs=2, parallel=2)
    with pytest.raises(ValueError, match=r"machine allows one simulator.*collect\.collectors"):
        planned(Counting, machine | {"collect.collectors": 2})
    with (
        closing(started(Counting, machine, 1)),
        pytest.raises(ValueError, match=r"process \d+ has"),
    ):
        planned(Counting, machine)


def test_no_multiple_is_evaluated_twice_on_a_shared_simulator(trainer):
    alone = {"env.exclusive": "machine", "collect.collectors": 1, "collect.num_envs": 1}
    job = trainer(settings=alone | {"eval.every": 300}).train_async()
    assert [one.due for one in job.evaluations()] == [300, 600, 900]
