"""One owner and one learner at a time, whoever wakes up."""

import os
import threading
from contextlib import closing

import pytest

from replayflow.pipeline.errors import InputError, RunFailedError, SupersededError
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.learner import Learner
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints, workers
from replayflow.pipeline.runs.checkpoints import Checkpoint, Weights
from replayflow.pipeline.runs.lease import Heartbeat, take_over
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import WorkerId
from replayflow.pipeline.store.connection import Store
from tests.support.probes import same_arrays, stored_rows, until_learning

DEAD = workers.ProcessId.own().model_copy(update={"pid": 2**30}).model_dump_json()


def test_a_frozen_learner_that_wakes_can_overwrite_nothing(new_run, store, name):
    run = new_run({"learn.checkpoint_seconds": 1e-6}, local=False)
    collector = Worker(run, WorkerId("collector"))
    while collector.step() is Activity.WORKED:
        pass
    collector.close()

    def start_learner():
        claimed, table = workers.claim_learner(run), Table.open(store, name)
        learner = Learner(claimed, table, torch_model(run.config, run.record.spaces))
        return claimed, learner

    frozen_run, frozen = start_learner()
    frozen_table = Table.open(store, name)
    frozen_table.write_back.claim(frozen_run.fence)
    keys = frozen_table.sample(32, 0.4, None).keys
    store.call("HDEL", run.keys.workers, "learner")  # As when its lease runs out.
    _, successor = start_learner()
    assert successor.step() is Activity.WORKED

    def state():
        stored = checkpoints.published_weights(run), checkpoints.load_checkpoint(run)
        return *stored, run.signals()

    before, rows = state(), stored_rows(store, name)
    stale = Weights(frozen_run.fence, 10**6, b"stale")
    for wake in (
        frozen.step,
        lambda: checkpoints.publish_weights(frozen_run, stale),
        lambda: checkpoints.save_checkpoint(frozen_run, Checkpoint(stale, b"stale")),
        lambda: frozen_table.update_priorities(keys, [1e6] * len(keys)),
        lambda: workers.beat(frozen_run, WorkerId("learner")),
    ):
        with pytest.raises(SupersededError):
            wake()
    assert state() == before
    assert same_arrays(stored_rows(store, name), rows)


def test_a_learner_goes_on_if_redis_has_lost_its_claim(new_run, store):
    run = workers.claim_learner(new_run(local=False))
    store.call("HINCRBY", run.keys.run, "fence", -1)
    checkpoints.publish_weights(run, Weights(run.fence, 1, b"weights"))
    assert int(run.store.call("HGET", run.keys.run, "fence")) == run.fence


def test_a_second_learner_is_refused_while_the_first_holds_its_lease(new_run, monkeypatch):
    run = new_run(local=False)
    with monkeypatch.context() as another_process:
        another_process.setattr(os, "getpid", os.getppid)
        workers.claim_learner(run)
    with pytest.raises(InputError, match="already has a live learner"):
        workers.claim_learner(run)


def test_a_lost_owner_that_wakes_can_write_nothing(new_run):
    old = new_run(local=False)
    old.write("HSET", old.keys.run, "owner", DEAD)
    assert latest_event(old).state == "failed"
    take_over(old)
    for wake in (old.stop, Heartbeat(old).beat, lambda: workers.claim_learner(old)):
        with pytest.raises(SupersededError):
            wake()


def test_an_owner_that_was_only_cut_off_keeps_its_run(new_run):
    run = new_run(local=False)
    run.write("HSET", run.keys.run, "owner_until_ms", 0)  # As every lease is when Redis comes back.
    renewal = threading.Timer(0.2, Heartbeat(run).beat)
    renewal.start()
    with pytest.raises(InputError, match="still running"):
        take_over(run)
    renewal.join()


def test_a_run_is_live_from_its_take_over_and_not_only_from_its_first_event(trainer, store, name):
    trainer().train()
    take_over(Run.open(store, name))
    assert latest_event(Run.open(store, name)).state == "starting"
    with pytest.raises(InputError, match="still running"):
        take_over(Run.open(store, name))


def test_a_restart_is_counted_once_though_the_reply_is_lost(new_run, monkeypatch):
    run = new_run(local=False)
    send = run.store.run
    monkeypatch.setattr(run.store, "run", lambda *call: (send(*call), send(*call))[1])
    workers.count_restart(run, WorkerId("learner"))
    workers.beat(run, WorkerId("learner"))
    assert [worker.restarts for worker in workers.live_workers(run)] == [1]


def test_a_frozen_collector_that_wakes_after_a_resume_adds_no_row(
    new_run, store, name, monkeypatch
):
    old = new_run(local=False)
    collector, add = Worker(old, WorkerId("collector")), Table.add

    def add_after_a_takeover(*block, **options):
        old.write("HSET", old.keys.run, "owner", DEAD)
        take_over(old)
        add(*block, **options)

    monkeypatch.setattr(Table, "add", add_after_a_takeover)
    with pytest.raises(SupersededError):
        collector.step()
    collector.close()
    assert Table.open(store, name).counters().inserted == 0


def test_status_keeps_the_error_that_redis_could_not_take(trainer, own_redis, name):
    server = own_redis()
    settings = {"steps": 10**9, "recovery.redis_wait_seconds": 0.2}
    job = trainer(settings=settings, url=server.url).train_async()
    until_learning(job)
    server.kill()
    with pytest.raises(RunFailedError):
        job.result()
    server.start()
    with closing(Store(server.url)) as store:
        event = latest_event(Run.open(store, name))
        assert event.state == "failed" and "no answer for 0.2 s" in event.error
        assert not latest_event(take_over(Run.open(store, name))).ended
