"""Following a job: its subscribers, its result and its errors."""

import asyncio
import itertools
import threading

import pytest

from replayflow import Job, RunFailedError, Trainer
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.services.workspace import Workspace
from tests.support.commands import UNHURRIED
from tests.support.servers import wait_for
from tests.support.simulators.basic import Breaking, Counting

ENDLESS = {"steps": 10**9}


def test_late_slow_and_raising_subscribers_harm_nobody(trainer, url, name):
    job = trainer(settings=ENDLESS).train_async()
    steady, slow, undone, late, release = [], [], [], [], threading.Event()
    job.subscribe(steady.append)
    job.subscribe(lambda event: 1 / 0)
    job.subscribe(lambda event: (slow.append(event), release.wait()))
    undo = job.subscribe(undone.append)
    wait_for(lambda: len(undone) >= 2)
    undo()
    wait_for(lambda: len(steady) >= len(undone) + 3)
    with pytest.raises(TimeoutError):
        job.result(timeout=0.01)
    attached = Job.attach(name, url=url)
    assert next(iter(attached)).seq >= 3
    attached.cancel()
    wait_for(job.done)
    release.set()
    job.subscribe(late.append)
    assert job.result() == attached.result() == [steady[-1].result]
    assert steady[-1].state == "stopped" and not undone[-1].ended
    assert slow[1:] == late == steady[-1:]


def test_await_and_async_for_under_a_running_loop(trainer):
    async def follow():
        job = trainer(settings=ENDLESS).train_async()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.01)
        events = []
        async for event in job:
            events.append(event)
            if event.learner_steps:
                job.cancel()
        return events, await job

    events, results = asyncio.run(follow())
    assert results == [events[-1].result] and results[0].state == "stopped"
    assert all(a.seq < b.seq for a, b in itertools.pairwise(events))


def test_a_failure_raises_with_the_simulators_traceback(trainer):
    with pytest.raises(RunFailedError, match=r"(?s)basic\.py.*the simulator broke"):
        trainer(Breaking).train()


def test_an_environment_that_children_cannot_import_needs_local(trainer):
    class Here(Counting):
        pass

    with pytest.raises(ValueError, match=r"cannot import Here.*local=True"):
        trainer(Here, local=False).train()
    assert trainer(Here).train()[0].state == "finished"


def test_a_second_local_job_does_not_wait_for_the_first(trainer, name):
    first = trainer(UNHURRIED, ENDLESS).train_async()
    assert trainer(run=f"{name}2").train()[0].learner_steps > 0
    first.cancel()
    first.result()


def test_delete_refuses_a_run_that_was_resumed_while_it_asked(trainer, url, name, tmp_path):
    trainer(settings={"steps": 100}).train()
    jobs = []
    with Workspace(url, tmp_path) as workspace, pytest.raises(ValueError, match="still running"):
        delete(
            workspace,
            name,
            lambda: jobs.append(Trainer.resume(name, steps=10**9, url=url, home=tmp_path)),
        )
    jobs[0].cancel()
    assert jobs[0].result()[0].state == "stopped"
