"""Curves: a group's band, where each evaluation stands, and the axes of an offline run."""

import numpy as np
import pytest

from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs import evaluations
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.views.charts.curves import Subject, axes_of, columns_of, evaluation_columns
from tests.support.simulators.basic import Counting


def test_a_groups_band_is_its_median_and_quartiles_while_half_its_runs_last():
    def run(level, length):
        return {"x": np.array([0.0, length]), "y": np.array([level, level], float)}

    columns = dict(enumerate(map(run, [0, 10, 20, 30, 100], [4, 4, 2, 4, 8])))
    band = Subject(None, None, columns).band("x", "y")
    assert (band.low[0], band.middle[0], band.high[0]) == (10, 20, 30)
    assert band.x[-1] == pytest.approx(4, abs=0.05)


def test_each_evaluation_stands_once_at_the_step_of_its_weights(trainer, store, name):
    job = trainer(settings={"eval.every": 300, "steps": 1400}).train_async()
    [result], run = job.result(), Run.open(store, name)
    stored = evaluations.read_evaluations(run)
    assert [one.due for one in stored] == [300, 600, 900, 1200, None]
    assert all(0 <= one.env_steps - one.due < 128 for one in stored[:-1])
    assert (stored[-1].env_steps, stored[-1].learner_steps) == (
        result.env_steps,
        result.learner_steps,
    )
    curve = Subject.read(run).band("env_steps", "eval_return")
    assert curve.x.tolist() == sorted({one.env_steps for one in stored})
    assert curve.middle.tolist() == [one.return_mean for one in stored]


def test_an_earlier_releases_greedy_curve_does_not_end_in_a_vertical_line():
    shown = [(100, 5), (200, 5), (300, 341), (400, 341), (400, 146), (400, 350)]
    events = [
        Event(run="a", state="running", env_steps=steps, learner_steps=steps, eval_return=score)
        for steps, score in shown
    ]
    columns = evaluation_columns([], columns_of(events))
    assert columns["env_steps"].tolist() == [100, 300, 400]
    assert columns["eval_return"].tolist() == [5, 341, 146]


def test_an_offline_run_is_charted_against_updates(trainer, store, name):
    trainer(Counting, {"steps": 300}, run=f"{name}-online").train()
    settings = {"from_run": f"{name}-online", "collect.collectors": 0, "eval.every": 20}
    with pytest.warns(UserWarning, match="collect.collectors: 2 there, 0 here"):
        trainer(Counting, settings | {"steps": None, "learner_steps": 64}).train()
    offline, online = (Subject.read(Run.open(store, one)) for one in (name, f"{name}-online"))
    assert axes_of([offline]) == ["learner_steps", "seconds"]
    assert axes_of([online, offline])[0] == "learner_steps" != axes_of([online])[0]
    *due, last = offline.band("learner_steps", "eval_return").x.tolist()
    assert ([updates // 20 for updates in due], last) == ([1, 2, 3], 64)
    assert offline.band("env_steps", "eval_return") is None
