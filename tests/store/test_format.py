"""Every format up to the present one opens, and a newer one is refused."""

import json

import pytest

from pipeline.errors import InputError
from pipeline.roles.policy import evaluate
from pipeline.runs.catalog import delete
from pipeline.runs.run import Run
from pipeline.services.workspace import Workspace
from pipeline.store.keys import FORMAT, RunKeys
from replayflow import Job, Trainer, load_policy
from tests.faults.probes import stored_rows
from tests.store import snapshots
from tests.store.snapshots import NAME


@pytest.fixture
def workspace(own_redis, tmp_path):
    with Workspace(own_redis().url, tmp_path) as workspace:
        yield workspace


def restore(workspace, format):
    snapshot = json.loads(snapshots.fixture(format).read_text())
    snapshots.load(workspace.store, snapshot["keys"])
    return snapshot["expected"]


@pytest.mark.parametrize(
    ("format", "asked", "backend"),
    [(1, None, "torch"), (1, "fused", "fused"), (2, None, "fused"), (2, "torch", "torch")],
)
def test_a_stored_run_opens_evaluates_and_resumes(workspace, format, asked, backend):
    expected, place = restore(workspace, format), {"url": workspace.own_url, "home": workspace.home}
    [stored] = Job.attach(NAME, **place).result()
    assert stored.model_dump().items() >= expected["result"].items()
    sums = {key: rows.sum(dtype=float) for key, rows in stored_rows(workspace.store, NAME).items()}
    assert sums == pytest.approx(expected["sums"])
    actions = load_policy(NAME, "last", **place).act(snapshots.OBSERVATIONS).tolist()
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
    restore(workspace, FORMAT)
    workspace.store.call("HSET", RunKeys(NAME).run, "format", FORMAT + 1, "record", "something new")
    before, place = (
        snapshots.dump(workspace.store),
        {"url": workspace.own_url, "home": workspace.home},
    )
    for use in (Trainer.resume, Job.attach, load_policy, lambda name, **_: delete(workspace, name)):
        with pytest.raises(InputError, match=f"format {FORMAT + 1}.*Upgrade replayflow"):
            use(NAME, **place)
    assert snapshots.dump(workspace.store) == before
