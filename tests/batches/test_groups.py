"""A group trains its seeds in turn, and is stopped, resumed and deleted as one."""

import itertools

import psutil
import pytest

from replayflow import Config, Job, RunFailedError, Trainer
from replayflow.flows.launch.starting import DirectDriver
from replayflow.pipeline.batches.kinds import Group
from replayflow.pipeline.batches.owning import own
from replayflow.pipeline.prepare.create import no_meter
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.run import Run, find
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import live_workers, read_logs
from replayflow.pipeline.services.workspace import Workspace
from tests.support.simulators.basic import Breaking, Counting

ENDLESS = {"steps": 10**9}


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
    assert latest_event(group).progress < 1
    assert any("simulator broke" in entry.line for entry in read_logs(group))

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


def test_deleting_a_group_spares_a_new_run_with_a_members_name(trainer, url, name, tmp_path):
    trainer(settings={"steps": 100}, runs=1).train()
    with Workspace(url, tmp_path) as workspace:
        delete(workspace, f"{name}-0")
        trainer(settings={"steps": 100}, run=f"{name}-0").train()
        delete(workspace, name)
        assert find(workspace.store, f"{name}-0") is not None


def test_an_ended_group_gives_its_runs_results_as_they_stand(trainer, url, name):
    first, second = trainer(settings={"steps": 100}, runs=2).train()
    Job.attach(second.run, url=url).delete()
    resumed = Trainer.resume(first.run, steps=first.env_steps + 200, url=url).result()
    assert Job.attach(name, url=url).result() == resumed != [first]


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


def test_a_group_keeps_nothing_of_its_runs_owners_and_reports_those_that_cannot_start(
    url, name, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "replayflow.flows.launch.handle.python_module",
        lambda _: ["sh", "-c", "echo No such module."],
    )
    held, process = [], psutil.Process()

    class CountingDriver(DirectDriver):
        def start(self, batch, member):
            held.append(len(process.children()) + process.num_fds())
            return super().start(batch, member)

    with Workspace(url, tmp_path) as workspace:
        group = Group(8, 1).create(workspace, plan(Config.load(env="CartPole-v1"), name), no_meter)
        own(group, CountingDriver(workspace))
        error = latest_event(group).error
    assert len(held) == 8 and held[-1] <= held[1] + 5
    assert "8 of 8 runs failed" in error and "could not start.\nNo such module." in error


def test_local_runs_that_get_processes_are_refused_a_simulator_that_the_script_has_changed(
    trainer, store, name, tmp_path, monkeypatch
):
    (tmp_path / "tuned.py").write_text(
        "import gymnasium\nPAY = 1\ndef make():\n"
        "    return gymnasium.wrappers.TransformReward(\n"
        "        gymnasium.make('CartPole-v1'), lambda reward: reward * PAY\n    )\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("tuned.PAY", 2)
    with pytest.raises(ValueError, match="PAY"):
        trainer("tuned:make", runs=2, parallel=2).train()
    assert find(store, name) is None
