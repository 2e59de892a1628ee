import asyncio
import itertools
import threading

import pytest

from pipeline.runs.catalog import delete
from pipeline.runs.run import Run
from pipeline.store.site import Site
from replayflow import Job, RunFailedError, Trainer
from tests.servers import wait_for
from tests.simulators import Breaking, Counting

ENDLESS = {"steps": 10**9}


def test_p7_late_slow_and_raising_subscribers_harm_nobody(trainer, url, name):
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
    with pytest.raises(RunFailedError, match=r"(?s)simulators\.py.*the simulator broke"):
        trainer(Breaking).train()


def test_an_environment_that_children_cannot_import_needs_local(trainer):
    class Here(Counting):
        pass

    with pytest.raises(ValueError, match=r"cannot import Here.*local=True"):
        trainer(Here, local=False).train()
    assert trainer(Here).train()[0].state == "finished"


def test_one_failure_leaves_a_groups_other_runs_to_finish(trainer, store, name):
    def second_one_breaks():
        second = (
            Run.open(store, f"{name}-1")
            if store.call("EXISTS", f"replayflow:{{{name}-1}}:run")
            else None
        )
        return Breaking() if second and second.term and not second.get("closed")[0] else Counting()

    with pytest.raises(RunFailedError, match=f"1 of 4 runs failed.\n{name}-1: ") as raised:
        trainer(second_one_breaks, {"seed": 5}, runs=4).train()
    states = [result.state for result in raised.value.results]
    assert states == ["finished", "failed", "finished", "finished"]
    assert [run.config.seed for run in Run.open(store, name).members()] == [5, 6, 7, 8]


def test_stop_resume_and_delete_reach_all_of_a_group(trainer, store, url, name, tmp_path):
    job = trainer(settings=ENDLESS, runs=2).train_async()
    next(event for event in job if event.learner_steps)
    with Site(url, tmp_path) as site:
        with pytest.raises(ValueError, match="still running"):
            delete(site, name)
        job.cancel()
        (first,) = job.result()
        assert first.state == "stopped"
        total = first.env_steps + 200
        results = Trainer.resume(name, steps=total, url=url, home=tmp_path).result()
        assert [(r.state, r.env_steps >= total) for r in results] == [("finished", True)] * 2
        delete(site, name)
    assert store.call("KEYS", f"*{name}*") == []
