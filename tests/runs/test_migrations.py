"""Every format up to the present one opens, and a newer one is refused."""

import json

import pytest

from replayflow import Config, Job, Trainer, load_policy
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.roles.evaluate.policy import evaluate
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.keys import FORMAT, RunKeys
from tests.support import stored_runs
from tests.support.probes import stored_rows
from tests.support.stored_runs import NAME


@pytest.fixture
def workspace(own_redis, tmp_path):
    with Workspace(own_redis().url, tmp_path) as workspace:
        yield workspace


def restore(workspace, format):
    snapshot = json.loads(stored_runs.fixture(format).read_text())
    stored_runs.load(workspace.store, snapshot["keys"])
    return snapshot["expected"]


@pytest.mark.parametrize(
    ("format", "asked", "backend"),
    [
        (1, None, "torch"),
        (1, "fused", "fused"),
        (2, None, "fused"),
        (3, None, "fused"),
        (3, "torch", "torch"),
        (4, None, "fused"),
        (4, "torch", "torch"),
        (5, None, "fused"),
    ],
)
def test_a_stored_run_opens_evaluates_and_resumes(workspace, format, asked, backend):
    expected, place = restore(workspace, format), {"url": workspace.own_url, "home": workspace.home}
    [stored] = Job.attach(NAME, **place).result()
    assert stored.model_dump().items() >= expected["result"].items()
    sums = {key: rows.sum(dtype=float) for key, rows in stored_rows(workspace.store, NAME).items()}
    assert sums == pytest.approx(expected["sums"])
    actions = load_policy(NAME, "last", **place).act(stored_runs.OBSERVATIONS).tolist()
    assert actions == expected["actions"]
    assert len(set(actions)) == 2
    assert evaluate(Run.open(workspace.store, NAME), "best", episodes=3, seed=0).episodes == 3

    job = Trainer.resume(NAME, steps=1500, set={"learn.backend": asked} if asked else (), **place)
    [resumed], (*_, last) = job.result(), job
    assert last.backend == backend
    assert workspace.store.call("HGET", RunKeys(NAME).run, "format") == b"%d" % FORMAT
    assert resumed.state == "finished"
    assert resumed.env_steps >= 1500
    assert resumed.learner_steps > stored.learner_steps


def test_a_newer_format_is_refused_and_left_alone(workspace):
    restore(workspace, 4)
    workspace.store.call("HSET", RunKeys(NAME).run, "format", FORMAT + 1, "record", "something new")
    before, place = (
        stored_runs.dump(workspace.store),
        {"url": workspace.own_url, "home": workspace.home},
    )
    for use in (Trainer.resume, Job.attach, load_policy, lambda name, **_: delete(workspace, name)):
        with pytest.raises(InputError, match=f"format {FORMAT + 1}.*Upgrade replayflow"):
            use(NAME, **place)
    assert stored_runs.dump(workspace.store) == before


@pytest.mark.parametrize("format", [1, 2])
def test_a_run_from_a_stored_one_goes_on_with_its_settings(workspace, format):
    restore(workspace, format)
    config = Config.load(env="CartPole-v1", from_run=NAME, steps=64, eval={"episodes": 1})
    place = {"url": workspace.own_url, "home": workspace.home}
    with pytest.warns(UserWarning, match="These settings differ"):
        (result,) = Trainer(config, run="next", local=True, **place).train()
    old, new = (Run.open(workspace.store, name).config for name in (NAME, "next"))
    assert result.state == "finished"
    assert not (new.agent.unit_free or new.env.normalize_obs or new.collect.search_steps)
    assert new.agent.kwargs == {"huber_width": 1, "dueling": True, "target_rate": 0.15}
    assert (new.agent.hidden, new.learn.batch_size) == ((8,), 32)
    assert (new.replay.alpha, new.learn.lr) == (old.replay.alpha, old.learn.lr) == (0.6, 2e-3)
