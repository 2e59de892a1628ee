"""What the learner stores and draws while its updates go on in the background."""

import math
import time
from contextlib import closing

import pytest
from threadpoolctl import threadpool_info

from replayflow.pipeline.model.backends import build_model
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.replay.updating import WriteBack
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.calibration import Calibration
from replayflow.pipeline.roles.learner import Learner
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints, workers
from replayflow.pipeline.runs.workers import WorkerId

# The rows fill whole draws, and earn more updates than a test makes.
MANY_ROWS = {"collect.block_rows": 4096, "learn.samples_per_insert": 8, "steps": 100_000}


@pytest.fixture
def learner_of(new_run):
    """Collects a block for a new run, and gives the run with its model and its learner."""
    learners = []

    def build(settings=(), step_seconds=math.inf):
        run = new_run(MANY_ROWS | dict(settings))
        with closing(Worker(run, WorkerId("collector", 0))) as collector:
            collector.step()
        model, table = build_model(run.config, run.record.spaces), Table.open(run.store, run.name)
        learners.append(Learner(workers.claim_learner(run), table, model, False, step_seconds))
        return run, model, learners[-1]

    yield build
    for learner in learners:
        learner.close()


def test_an_end_during_a_stack_stores_all_of_its_updates(learner_of):
    run, model, learner = learner_of({"learn.threads": 2})
    for _ in range(3):
        learner.step()
    assert run.signals().learner_steps < learner.steps
    run.end("time")
    assert learner.step() is Activity.DONE
    stored = checkpoints.load_checkpoint(run)
    assert stored.weights.learner_steps == run.signals().learner_steps == learner.steps
    assert (stored.weights.data, stored.training) == (model.dump_weights(), model.dump_training())


def test_a_checkpoint_has_a_calibration_that_no_update_has_followed(learner_of, monkeypatch):
    catch_up = Calibration.catch_up
    monkeypatch.setattr(Calibration, "catch_up", lambda *given: catch_up(*given) or time.sleep(0.1))
    run, model, learner = learner_of(step_seconds=0.05)
    unfitted = model.dump_weights()
    learner.step()
    run.end("time")
    assert (learner.step(), learner.steps) == (Activity.DONE, 0)
    assert checkpoints.load_checkpoint(run).weights.data == model.dump_weights() != unfitted


@pytest.mark.parametrize(("look_ahead", "publish_every"), [(1, 16), (5, 16), (16, 16), (16, 7)])
def test_priorities_are_at_most_two_look_aheads_old(
    learner_of, monkeypatch, look_ahead, publish_every
):
    settings = {"replay.look_ahead": look_ahead, "learn.publish_every": publish_every}
    run, _, learner = learner_of(settings)
    size, send, draw = run.config.learn.batch_size, WriteBack._send_pending, Table._draw
    drawn, written, ages = [], [], []

    def counting_send(queue):
        written.extend(len(keys) // size for keys, _ in queue._pending)
        send(queue)

    def counting_draw(table, drawer, count, depth, timeout):
        rows = draw(table, drawer, count, depth, timeout)
        drawn.append(depth)
        ages.append(sum(drawn) - sum(written))
        return rows

    monkeypatch.setattr(WriteBack, "_send_pending", counting_send)
    monkeypatch.setattr(Table, "_draw", counting_draw)
    while learner.steps < 200:
        assert learner.step() is Activity.WORKED
    assert max(drawn) == look_ahead
    assert max(ages) <= 2 * look_ahead


def test_the_model_says_when_its_updates_ended(learner_of):
    _, model, learner = learner_of()
    before = time.perf_counter()
    learner.step()
    learner.close()
    assert before < model.busy_until() < time.perf_counter()


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_each_of_a_fused_learners_threads_calls_blas_on_one(new_run, device):
    run = new_run({"learn.device": device, "learn.threads": 2})
    with closing(Worker(run, WorkerId("learner", 0))):
        assert {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"} == {1}
