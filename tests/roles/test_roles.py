"""The roles, stepped by hand against a real Redis."""

from contextlib import closing

import numpy as np
import pytest

from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.projects import USERCODE
from tests.support.simulators.basic import Noise


@pytest.fixture
def worker():
    workers = []

    def take(run, role, number=0):
        workers.append(Worker(run, WorkerId(role, number)))
        return workers[-1]

    yield take
    for taken in workers:
        taken.close()


def until_it_waits(role):
    while (activity := role.step()) is Activity.WORKED:
        pass
    return activity


def stored(run):
    table = Table.open(run.store, run.name)
    return join([{**rows, "priority": priorities} for rows, priorities in blocks(table)])


def test_each_side_waits_for_the_other(new_run, worker):
    run = new_run()
    collector, learner = worker(run, "collector"), worker(run, "learner")
    assert until_it_waits(learner) is Activity.AWAITS_ROWS
    assert until_it_waits(collector) is Activity.AWAITS_LEARNER
    assert until_it_waits(learner) is Activity.AWAITS_ROWS
    assert run.signals().learner_steps == (len(stored(run)["reward"]) - 200) * 2 // 32
    assert collector.step() is Activity.WORKED


def test_new_rows_get_their_td_error_under_the_newest_weights(new_run, worker):
    run = new_run()
    collector, learner = worker(run, "collector"), worker(run, "learner")
    first_weights = load_model(run, "last")
    until_it_waits(collector), until_it_waits(learner)
    before = len(stored(run)["reward"])
    collector.step()
    rows = {name: values[before:] for name, values in stored(run).items()}
    assert rows["priority"] == pytest.approx(load_model(run, "last").priorities(rows), abs=1e-4)
    assert rows["priority"] != pytest.approx(first_weights.priorities(rows), abs=1e-2)


@pytest.mark.parametrize(("choice", "priority"), [("max", 1), (2.5, 2.5)])
def test_other_initial_priorities(new_run, worker, choice, priority):
    run = new_run({"collect.initial_priority": choice})
    worker(run, "collector").step()
    assert stored(run)["priority"] == pytest.approx(priority)


@pytest.mark.parametrize("prioritized", [True, False])
def test_the_learner_writes_td_errors_back(new_run, worker, prioritized):
    run = new_run({"collect.initial_priority": 1000, "replay.priority": prioritized})
    until_it_waits(worker(run, "collector")), until_it_waits(worker(run, "learner"))
    priorities = stored(run)["priority"]
    assert len(set(priorities)) > 100 if prioritized else set(priorities) == {1}


def test_no_two_collectors_share_a_random_stream(new_run, worker, name):
    draws = []
    for seed in (1, 2):
        run = new_run({"seed": seed, "agent.n_step": 1}, Noise, f"{name}-{seed}")
        for number in (0, 1, 0):  # The third is a restart of the first.
            with closing(Worker(run, WorkerId("collector", number))) as collector:
                collector.step()
        draws.append(stored(run)["obs"])
    values = np.concatenate(draws)
    assert values.shape == (6 * 64, 2)
    assert len(set(values[:, 0])) == len(set(values[:, 1])) == 6 * 64


def test_the_evaluator_keeps_the_best_weights_not_the_latest(new_run, worker):
    agent = {"kind": f"{USERCODE}:Wandering", "kwargs": {"actions": [1, 4, 2], "updates_each": 80}}
    run = new_run({"eval.every": 1, "agent": agent}, f"{USERCODE}:Lottery")
    collector, learner, evaluator = (
        worker(run, role) for role in ("collector", "learner", "evaluator")
    )
    scores = {}
    for _ in range(8):
        until_it_waits(collector), until_it_waits(learner)
        assert evaluator.step() is Activity.WORKED
        scores[run.signals().weights_version] = run.state().evaluation["return_mean"]
    assert len(set(scores.values())) > 1
    assert scores[checkpoints.best_weights(run).version] == max(scores.values())
    assert checkpoints.best_score(run).return_mean == max(scores.values())


def test_refresh_seconds_keeps_a_collector_on_the_weights_that_it_has(new_run, worker):
    run = new_run({"collect.refresh_seconds": 3600})
    collector, learner = worker(run, "collector"), worker(run, "learner")
    first_weights = load_model(run, "last")
    until_it_waits(collector), until_it_waits(learner)
    before = len(stored(run)["reward"])
    collector.step()
    rows = {name: values[before:] for name, values in stored(run).items()}
    assert rows["priority"] == pytest.approx(first_weights.priorities(rows), abs=1e-4)


def test_the_reward_unit_comes_from_typical_rows_whatever_their_priorities(new_run, worker):
    run = new_run()
    until_it_waits(worker(run, "collector"))
    rows = {name: values[:100] for name, values in stored(run).items() if name != "priority"}
    table = Table.open(run.store, run.name)
    table.add({**rows, "reward": np.full(100, -1e6, np.float32)}, 1e9)
    for _ in range(15):
        table.add(rows, 1)
    until_it_waits(worker(run, "learner"))
    # CartPole's returns are below 100, and the unit is a thirtieth of them.
    assert 0.1 < load_model(run, "last").networks.reward_unit.size < 100 / 30
