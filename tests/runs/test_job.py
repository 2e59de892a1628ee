import asyncio
import itertools
import threading

import psutil
import pytest

from replayflow import Config, Job, RunFailedError, Trainer
from replayflow.flows.launch.starting import start_process
from replayflow.pipeline.batches.members import conduct
from replayflow.pipeline.prepare.create import create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.lease import take_over
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import live_workers, read_logs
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


def test_one_failure_leaves_a_groups_other_runs_to_finish(trainer, store, url, name):
    def second_one_breaks():
        second = find(store, f"{name}-1")
        is_its_turn = second and any(worker.role == "collector" for worker in live_workers(second))
        return Breaking() if is_its_turn and not mended else Counting()

    mended = False
    with pytest.raises(RunFailedError, match=f"1 of 4 runs failed.\n{name}-1: ") as raised:
        trainer(second_one_breaks, {"seed": 5}, runs=4).train()
    states = [result.state for result in raised.value.results]
    assert states == ["finished", "failed", "finished", "finished"]
    group = Run.open(store, name)
    assert [run.config.seed for run in group.members()] == [5, 6, 7, 8]
    assert latest_event(group).progress < 1 and "simulator broke" in read_logs(group)[-1].line

    mended = True
    Trainer.resume(f"{name}-1", url=url).result()
    assert {result.state for result in Trainer.resume(name, url=url).result()} == {"finished"}


def test_a_run_that_waits_for_its_turn_is_alive_and_can_be_stopped_alone(trainer, url, name):
    job = trainer(settings=ENDLESS, runs=2).train_async()
    queued = Job.attach(f"{name}-1", url=url)
    assert [event.state for event in itertools.islice(queued, 4)] == ["starting"] * 4
    queued.cancel()
    assert queued.result()[0].state == "stopped" and not job.done()
    job.cancel()
    job.result()


def test_a_second_local_job_does_not_wait_for_the_first(trainer, name):
    first = trainer(UNHURRIED, ENDLESS).train_async()
    assert trainer(run=f"{name}2").train()[0].learner_steps > 0
    first.cancel()
    first.result()


def test_deleting_a_group_spares_a_new_run_with_a_members_name(trainer, url, name, tmp_path):
    trainer(settings={"steps": 100}, runs=1).train()
    with Workspace(url, tmp_path) as workspace:
        delete(workspace, f"{name}-0")
        trainer(settings={"steps": 100}, run=f"{name}-0").train()
        delete(workspace, name)
        assert find(workspace.store, f"{name}-0") is not None


def test_stop_resume_and_delete_reach_all_of_a_group(trainer, store, url, name, tmp_path):
    job = trainer(settings=ENDLESS, runs=2).train_async()
    next(event for event in job if event.learner_steps)
    with Workspace(url, tmp_path) as workspace:
        with pytest.raises(ValueError, match="still running"):
            delete(workspace, name)
        job.cancel()
        first, second = job.result()
        assert (first.state, second.state, second.env_steps) == ("stopped", "stopped", 0)
        total = first.env_steps + 200
        results = Trainer.resume(name, steps=total, url=url, home=tmp_path).result()
        assert [(r.state, r.env_steps >= total) for r in results] == [("finished", True)] * 2
        delete(workspace, name)
    assert store.call("KEYS", f"*{name}*") == []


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


def test_a_group_keeps_nothing_of_its_runs_owners_and_reports_those_that_cannot_start(
    url, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "replayflow.flows.launch.handle.python_module",
        lambda _: ["sh", "-c", "echo No such module."],
    )
    held, own = [], psutil.Process()

    def start(member):
        held.append(len(own.children()) + own.num_fds())
        return start_process(workspace, member)

    with Workspace(url, tmp_path) as workspace:
        group = create(workspace, plan(Config.load(env="CartPole-v1"), name), runs=8)
        conduct(group, tmp_path, take_over, start)
        error = latest_event(group).error
    assert len(held) == 8 and held[-1] <= held[1] + 5
    assert "8 of 8 runs failed" in error and "could not start.\nNo such module." in error
