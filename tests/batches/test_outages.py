"""A trial that meets a fault of its surroundings fails the sweep, whose resume goes on with it."""

import errno
import os

import pytest

from replayflow import RunFailedError, Trainer
from replayflow.pipeline.batches import search
from replayflow.pipeline.batches.trial_faults import is_outage
from tests.support.simulators.dials import Dial

SHORT = {"steps": 400, "learn.start_rows": 64, "collect.collectors": 1}


@pytest.mark.parametrize(
    ("victim", "moment"), [("0", "trains"), ("1", "trains"), ("1", "is made"), ("best", "trains")]
)
def test_a_trial_that_meets_a_full_redis_is_tried_again(
    trainer, own_redis, name, tmp_path, monkeypatch, victim, moment
):
    server, create = own_redis(), search.create_trial

    def create_and_fill_up(workspace, record, parallel):
        is_victim = record.name == f"{name}-{victim}"
        server.client.config_set("maxmemory", int(is_victim and moment == "is made"))
        run = create(workspace, record, parallel)
        server.client.config_set("maxmemory", int(is_victim))
        return run

    monkeypatch.setattr(search, "create_trial", create_and_fill_up)
    job = trainer(Dial, SHORT, url=server.url).sweep({"learn.lr": [0.1, 0.2]})
    with pytest.raises(
        RunFailedError, match=rf"(?s){name}-{victim}: .*memory limit.*resume {name}"
    ):
        job.best()
    *_, last = job
    assert (last.best is None) == (victim != "best")
    monkeypatch.undo()
    server.client.config_set("maxmemory", 0)
    *_, last = Trainer.resume(name, url=server.url, home=tmp_path)
    assert [one.state for one in (last, last.best, *last.trials)] == ["finished"] * 4


def test_a_trial_whose_replay_finds_no_room_is_tried_again(
    trainer, own_redis, name, tmp_path, monkeypatch
):
    server, create = own_redis("--maxmemory", "30mb"), search.create_trial

    def fill_up_and_create(workspace, record, parallel):
        if record.name == f"{name}-1":
            server.client.setrange("ballast", 20 << 20, "x")
        return create(workspace, record, parallel)

    monkeypatch.setattr(search, "create_trial", fill_up_and_create)
    settings = SHORT | {"replay.capacity": 300_000}
    with pytest.raises(RunFailedError, match=rf"(?s){name}-1: .*resume {name}"):
        trainer(Dial, settings, url=server.url).sweep({"learn.lr": [0.1, 0.2]}).best()
    monkeypatch.undo()
    server.client.delete("ballast")
    *_, last = Trainer.resume(name, url=server.url, home=tmp_path)
    assert [one.state for one in (last, *last.trials)] == ["finished"] * 3


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("learner: Redis at redis://host gave no answer for 120 s", True),
        (f"evaluator: Cannot write policy.pt2: {os.strerror(errno.ENOSPC)}.", True),
        ("Prefect could not run the flow: refused", True),
        ("collector-0: Traceback (most recent call last):\nValueError: Redis is my cat", False),
        ("learner: Learning diverged.", False),
        ("owner lost: its process is gone or silent.", False),
    ],
)
def test_an_outage_is_told_from_a_local_trials_own_fault(error, expected):
    assert is_outage(error, is_local=True) == expected
