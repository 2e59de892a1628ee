"""What curricula need: snapshots, and another run's weights without its rows."""

import json

import pytest

from replayflow import Trainer, load_policy
from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.run import Run
from tests.support.simulators.basic import Levers

LEARNS = {"agent.gamma": 0.5, "learn.lr": 0.01, "learn.samples_per_insert": 16}


def test_the_nearest_snapshot_is_evaluated_exported_and_loaded(trainer, store, url, name, tmp_path):
    place = {"url": url, "home": tmp_path}
    trainer(Levers, LEARNS | {"learn.snapshot_every": 500, "steps": 1000}).train()
    job = Trainer.resume(name, steps=4000, set={"env.kwargs.pays": [0, 5]}, **place)
    job.result()
    steps = sorted(checkpoints.snapshot_versions(Run.open(store, name)))
    assert [step // 500 for step in steps] == list(range(1, 9))

    assert checkpoints.nearest_snapshot(
        run := Run.open(store, name), 4000
    ) == checkpoints.newest_weights(run)

    actions = [load_policy(name, which, **place).act([0.0]) for which in (900, "9e2", 10**6)]
    assert actions == [0, 0, 1]
    assert [job.evaluate(1, checkpoint=n).return_mean for n in (900, 4000)] == [0, 50]
    job.export(tmp_path / "early.pt2", checkpoint=400)
    assert json.loads((tmp_path / "early.json").read_text())["origin"]["env_steps"] == steps[0]


@pytest.mark.parametrize(
    ("which", "cause"),
    [(500, "no learn.snapshot_every"), (-1, "number of steps"), ("first", "number of steps")],
)
def test_a_checkpoint_that_there_is_not_is_refused(new_run, url, name, tmp_path, which, cause):
    new_run()
    with pytest.raises(InputError, match=cause):
        load_policy(name, which, url=url, home=tmp_path)


def test_snapshots_are_bounded(new_run, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOTS", 8)
    with pytest.raises(InputError, match="would make 10 snapshots"):
        new_run({"steps": 1000, "learn.snapshot_every": 100})
    run = new_run({"max_time": 60, "learn.snapshot_every": 100})
    for step in range(50):
        checkpoints.save_snapshot(run, step, Weights(1, step, b"%d" % step))
    assert len(checkpoints.snapshot_versions(run)) <= 8
    assert [checkpoints.nearest_snapshot(run, step).data for step in (0, 99)] == [b"0", b"49"]


def test_a_fresh_replay_takes_the_weights_alone(trainer, new_run, store, name):
    trainer(Levers, LEARNS).train()
    settings = {"from_run": name, "fresh_replay": True, "agent.gamma": 0.9, "agent.n_step": 1}
    with pytest.warns(UserWarning, match="agent.gamma: 0.5 there, 0.9 here"):
        run = new_run(settings, Levers, f"{name}-next")
    assert Table.open(store, run.name).counters().inserted == 0
    ours, theirs = map(checkpoints.load_checkpoint, (run, Run.open(store, name)))
    assert (ours.weights.data, ours.training) == (theirs.weights.data, theirs.training)

    nothing_to_learn_from = settings | {"collect.collectors": 0, "learner_steps": 5}
    for refused, cause in (
        ({"fresh_replay": True}, "give --from too"),
        (settings | {"agent.hidden": [8]}, "stored weights"),
        (nothing_to_learn_from, "nothing to learn from"),
    ):
        with pytest.raises(InputError, match=cause):
            new_run(refused, Levers, f"{name}-refused")
