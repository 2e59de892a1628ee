"""What a run measures, from its roles to its events, reports and TensorBoard."""

import csv
import itertools
import json

import numpy as np
import pytest
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from replayflow import Job, Trainer
from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.config.settings import AgentSettings
from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.progress import stopwatch
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.progress.gauges import StepGauges, UpdateGauges
from replayflow.pipeline.progress.numbers import number
from replayflow.pipeline.progress.stopwatch import Stopwatch, spending
from replayflow.pipeline.roles.evaluate.value_estimates import ValueEstimates
from replayflow.pipeline.runs import evaluations
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.views.charts.curves import Subject, axes_of, columns_of, evaluation_columns
from replayflow.pipeline.views.dashboard.contents import Views, row_of
from replayflow.pipeline.views.dashboard.feed import Feed
from replayflow.pipeline.views.terminal import listings
from tests.support import stored_runs
from tests.support.servers import wait_for
from tests.support.simulators.basic import Counting, Levers


class Talkative(DQN):
    def learn(self, batch, weights):
        priorities, metrics = super().learn(batch, weights)
        return priorities, {**metrics, "own figure": 7.0, "unknown": float("nan")}


class Maze(Counting):
    """Ends only after 30 times the same action, which random ones all but never are."""

    def step(self, action):
        self.count = self.count + 1 if action == getattr(self, "last", action) else 0
        self.last = action
        return np.zeros(1, np.float32), -1.0, self.count >= 30, False, {}


def step_of(obs, action=None, reward=(0, 0), terminated=(0, 0), truncated=(0, 0), valid=(1, 1)):
    flags = (np.array(one, bool) for one in (terminated, truncated, valid))
    obs, action = {"obs": np.float32(obs)}, {"action": np.float32(action or 0)}
    ended = {0: None} if any(terminated + truncated) else {}
    return Step(obs, action, np.array(reward, float), obs, *flags, {}, ended)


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


def test_the_spread_of_observations_and_actions_and_the_range_of_rewards():
    box = spaces.Box(np.float32([0, 5]), np.float32([10, 5]))
    gauges = StepGauges(Spaces.of(spaces.Box(-999, 999, (2,)), box), 2)
    gauges.see(
        step_of([[-501, 1], [-499, 7]], [[10, 5], [5, 5]], (-3, 9), valid=(1, 0)), np.ones(2)
    )
    assert gauges.reading() == {
        "observations": {"obs": {"offset": 500, "std_min": 1, "std_max": 3}},
        "actions": {"action": {"std": 0.5, "at_bounds": 0.5}},
        "reward_min": -3,
        "reward_max": -3,
        "exploration": 1,
    }
    gauges.see(step_of([[0, 0], [0, 0]], reward=(0, 2)), None)
    assert gauges.reading() is None and gauges.reading()["reward_max"] == 2


def test_an_agents_figures_are_means_over_updates_not_over_stacks():
    gauges = UpdateGauges()
    for loss, updates in ((1.0, 3), (5.0, 1)):
        gauges.see(
            {"loss": loss}, np.ones((updates, 2)), np.zeros((updates, 2), np.int64), np.ones(2)
        )
    assert gauges.reading(0)["loss"] == 2 == gauges.reading(0)["learner"]["loss"]


def test_each_moment_counts_towards_one_use(monkeypatch):
    ticks = itertools.count(1)
    monkeypatch.setattr(stopwatch, "time", type("Clock", (), {"perf_counter": ticks.__next__}))
    watch = Stopwatch()
    with watch, spending("agent"), spending("simulator"):
        pass
    with spending("simulator"), watch:  # Outside a step, it counts for nobody.
        pass
    expected = {"simulator": 1 / 7, "agent": 2 / 7, "replay": 3 / 7, "waiting": 1 / 7}
    assert watch.shares() == pytest.approx(expected, abs=1e-4)


def test_a_value_is_compared_with_the_discounted_return_that_followed():
    model = type("Model", (), {"values": staticmethod(lambda obs: obs["obs"])})
    forecast = ValueEstimates(model, AgentSettings(gamma=0.5))
    forecast.see(step_of([10, 20], reward=(1, 2), terminated=(1, 0)), np.array([True, True]))
    forecast.see(step_of([0, 8], reward=(99, 4), truncated=(0, 1)), np.array([False, True]))
    forecast.end_round()
    assert forecast.means() == {"value": 15, "discounted_return": (1 + (2 + 4 / 2 + 8 / 4)) / 2}


def test_values_are_in_the_rewards_own_units(trainer, store, name):
    settings = {"agent.gamma": 0.5, "learn.lr": 0.01, "learn.samples_per_insert": 16}
    trainer(Levers, settings | {"env.kwargs.pays": [5000, 5000]}).train()
    last = evaluations.read_evaluations(Run.open(store, name))[-1]
    assert last.discounted_return == pytest.approx(10_000, rel=0.01)
    assert last.value == pytest.approx(10_000, rel=0.2)


def test_random_actions_that_never_end_an_episode_are_given_up_on(trainer):
    *_, last = trainer(Maze, {"steps": 300}).train_async()
    assert (last.state, last.eval_return, last.random_return) == ("finished", -30, None)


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


def test_a_job_gives_each_due_evaluation_once_across_a_resume(trainer, url, name, tmp_path):
    live = trainer(settings={"eval.every": 320, "steps": 960}).train_async()
    first = list(live.evaluations())
    assert [one.due for one in first] == [320, 640, 960]
    live.result()
    resumed = list(Trainer.resume(name, steps=1700, url=url, home=tmp_path).evaluations())
    assert resumed[:3] == first
    assert [one.due for one in resumed[3:]] == [1280, 1600]


def test_stored_evaluations_stay_bounded_and_span_the_run(new_run, monkeypatch):
    monkeypatch.setattr(evaluations, "KEPT_EVALUATIONS", 8)
    run, blank = new_run(), dict.fromkeys(evaluations.Evaluation.model_fields, 0)
    for step in range(50):
        fields = blank | {"version": f"1:{step}", "time": step}
        evaluations.save_evaluation(run, evaluations.Evaluation(**fields))
    times = [one.time for one in evaluations.read_evaluations(run)]
    assert len(times) <= 8 and (times[0], times[-1]) == (0, 49)


def test_an_earlier_releases_greedy_curve_does_not_end_in_a_vertical_line():
    shown = [(100, 5), (200, 5), (300, 341), (400, 341), (400, 146), (400, 350)]
    events = [
        Event(run="a", state="running", env_steps=steps, learner_steps=steps, eval_return=score)
        for steps, score in shown
    ]
    columns = evaluation_columns([], columns_of(events))
    assert columns["env_steps"].tolist() == [100, 300, 400]
    assert columns["eval_return"].tolist() == [5, 341, 146]


def test_eval_and_best_mean_the_same_in_status_and_in_runs(new_run):
    event = Event(run="a", state="finished", eval_return=146, best_return=341)
    header, row = listings.run_list([(new_run().record, event)], {}).splitlines()
    listed = dict(zip(header.split(), row.split(), strict=False))
    assert (listed["eval"], listed["best"]) == ("146.0", "341.0")
    assert "eval 146.0" in listings.status(event, []) and "best 341.0" in listings.status(event, [])


def test_an_offline_run_is_charted_against_updates(trainer, store, name):
    trainer(Counting, {"steps": 300}, run=f"{name}-online").train()
    settings = {"from_run": f"{name}-online", "collect.collectors": 0, "eval.every": 20}
    with pytest.warns(UserWarning, match="collect.collectors: 2 there, 0 here"):
        trainer(Counting, settings | {"steps": None, "learner_steps": 64}).train()
    offline, online = (Subject.read(Run.open(store, one)) for one in (name, f"{name}-online"))
    assert axes_of([offline]) == ["learner_steps", "seconds"]
    assert axes_of([online, offline])[0] == "learner_steps" != axes_of([online])[0]
    assert offline.band("learner_steps", "eval_return").x.tolist() == [32, 48, 64]
    assert offline.band("env_steps", "eval_return") is None


def test_starting_from_a_run_names_the_arguments_that_were_left_behind(trainer, name):
    trainer(Counting, {"env.kwargs.length": 4, "steps": 300}, run=f"{name}-first").train()
    with pytest.warns(UserWarning, match="differ") as caught:
        trainer(Counting, {"from_run": f"{name}-first", "steps": 100, "seed": 5}).train()
    assert str(caught[0].message).splitlines()[1:] == ["  env.kwargs.length: 4 there, unset here"]


@pytest.mark.parametrize("format", [1, 2])
def test_a_run_of_an_earlier_release_opens_in_every_view(own_redis, tmp_path, format):
    with Workspace(own_redis().url, tmp_path) as workspace, Feed(workspace.store) as feed:
        snapshot = json.loads(stored_runs.fixture(format).read_text())
        stored_runs.load(workspace.store, snapshot["keys"])
        job = Job.attach(stored_runs.NAME, url=workspace.own_url, home=tmp_path)
        entry = wait_for(lambda: feed.entries.get(stored_runs.NAME))
        view = json.loads(Views(tmp_path).get([entry], None))
    score = snapshot["expected"]["result"]["eval_return"]
    assert row_of(entry)["best"] == score and f"best {number(score)}" in listings.status(
        entry.event, []
    )
    assert view["charts"][0]["title"] == "Greedy return" and "earlier release" in view["caveat"]
    assert job.diagnose() == [] and job.history()[-1]["result.eval_return"] == score
    assert "learner_steps" in job.report(tmp_path / "report.csv").read_text()
    job.export(tmp_path / "policy.pt2")
    assert json.loads((tmp_path / "policy.json").read_text())["origin"]["eval_return"] == score
