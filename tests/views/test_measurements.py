"""What a run measures reaches every view: events, reports, TensorBoard and the dashboard."""

import csv
import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from replayflow import Job
from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.progress.numbers import number
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.views.dashboard.contents import ViewCache
from replayflow.pipeline.views.dashboard.feed import Feed
from replayflow.pipeline.views.dashboard.rows import Rows
from replayflow.pipeline.views.terminal import listings
from tests.support import stored_runs
from tests.support.servers import wait_for
from tests.support.simulators.basic import Counting


class Talkative(DQN):
    def learn(self, batch, weights):
        priorities, metrics = super().learn(batch, weights)
        return priorities, {**metrics, "own figure": 7.0, "unknown": float("nan")}


def test_what_an_agent_reports_reaches_events_reports_and_tensorboard(trainer, name, tmp_path):
    settings = {"agent.kind": Talkative, "collect.exploration": 0.25, "eval.every": 300}
    job = trainer(Counting, settings).train_async()
    job.result()
    *_, last = job
    assert (last.learner["own figure"], last.learner["unknown"]) == (7, None)
    assert (last.length_mean, last.exploration, last.random_return) == (3, 0.25, 7)
    assert (last.reward_min, last.reward_max) == (1, 4)
    assert 0 <= last.sample_age_seconds <= last.seconds + 1
    assert last.observations["obs"].offset == pytest.approx(1, abs=0.2)
    assert last.time_shares["collector"]["simulator"] > 0 < last.time_shares["learner"]["agent"]

    *_, row = csv.DictReader(job.report(tmp_path / "report.csv").open())
    assert (row["learner.own figure"], row["length_mean"]) == ("7", "3")
    board = EventAccumulator(str(tmp_path / "runs" / name / "tensorboard")).Reload()
    assert board.Scalars("learner/own figure")[-1].value == 7
    assert {point.step for point in board.Scalars("eval/return")} == {384, 640, 1024}


@pytest.mark.parametrize("format", [1, 2])
def test_a_run_of_an_earlier_release_opens_in_every_view(own_redis, tmp_path, format):
    with Workspace(own_redis().url, tmp_path) as workspace, Feed(workspace.store) as feed:
        snapshot = json.loads(stored_runs.fixture(format).read_text())
        stored_runs.load(workspace.store, snapshot["keys"])
        job = Job.attach(stored_runs.NAME, url=workspace.own_url, home=tmp_path)
        entry = wait_for(lambda: feed.entries.get(stored_runs.NAME))
        view = json.loads(ViewCache(tmp_path, Rows()).get([job.name], None, feed.entries))
        row = Rows().get(feed.entries)[job.name]
    score = snapshot["expected"]["result"]["eval_return"]
    assert row["best"]["value"] == score
    assert f"best return {number(score)}" in listings.status(entry.run.record, entry.event, [])
    assert view["charts"][0]["title"] == "Eval return" and "earlier release" in view["caveat"]
    assert job.diagnose() == [] and job.history()[-1]["result.eval_return"] == score
    assert "learner_steps" in job.report(tmp_path / "report.csv").read_text()
    job.export(tmp_path / "policy.pt2")
    assert json.loads((tmp_path / "policy.json").read_text())["origin"]["eval_return"] == score
