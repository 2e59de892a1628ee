"""Local runs, whose roles take turns in one process."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from replayflow import Replay, Trainer, load_policy
from replayflow.pipeline.progress.channel import history
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.checkpoints import load_checkpoint
from replayflow.pipeline.runs.run import Run
from tests.support.commands import ROOT

GOALS = f"{ROOT}/examples/goal_reaching.py"


@pytest.fixture
def weights_after(trainer, store, name):
    runs = []

    def train(settings=()):
        runs.append(f"{name}-{len(runs)}")
        trainer(settings=settings, run=runs[-1]).train()
        return load_checkpoint(Run.open(store, runs[-1])).weights.data

    return train


@pytest.mark.parametrize("shards", [1, 3])
def test_one_seed_gives_identical_weights(weights_after, shards):
    first, again, other = (weights_after({"seed": s, "replay.shards": shards}) for s in (1, 1, 2))
    assert first == again != other


def test_every_priority_setting_takes_effect(weights_after):
    changes = {
        "priority": False,
        "priority_is_weight": False,
        "alpha": 0.9,
        "beta": 0.9,
        "anneal_step": 20,
    }
    outcomes = {weights_after({f"replay.{key}": value}) for key, value in changes.items()}
    assert len(outcomes | {weights_after()}) == 6


def test_at_the_budget_every_step_is_a_row_and_every_row_is_paid_for(trainer, store, name):
    (result,) = trainer().train()
    assert 1000 <= result.env_steps < 1000 + 2 * 64
    assert Table.open(store, name).counters().inserted == result.env_steps
    assert result.learner_steps == (result.env_steps - 200) * 2 // 32


def test_the_first_limit_met_ends_the_run(trainer, name):
    def result(**settings):
        return trainer(
            settings={"steps": 10**9, **settings}, run=f"{name}{''.join(settings)}"
        ).train()[0]

    assert result(learner_steps=37).learner_steps == 37
    assert result(max_time="1s").state == "finished"
    assert result(target_return=5).reached_target


def test_the_goal_reaching_example_learns_and_reports_outcomes_and_metrics(trainer):
    settings = {
        "agent.hidden": [64, 64],
        "learn.batch_size": 128,
        "learn.samples_per_insert": 16,
        "collect.num_envs": 16,
        "eval.episodes": 32,
        "eval.every": 4000,
        "steps": 20_000,
        "metrics.custom": f"{GOALS}:distance_to_goal",
    }
    job = trainer(f"{GOALS}:env", settings).train_async()
    *_, last = job
    assert job.result()[0].success_rate >= 0.9
    assert last.success_rate + last.failure_rate + last.timeout_rate == pytest.approx(1)
    assert 0 < last.metrics["distance_to_goal"] < 2


def test_atari_frames_come_back_whole_and_scores_are_unclipped(trainer, url, name):
    settings = {
        "steps": 1400,
        "learn.start_rows": 1400,
        "agent.n_step": 1,
        "collect.collectors": 1,
        "collect.num_envs": 2,
        "learn.samples_per_insert": 0.2,
        "eval.max_episode_steps": 5,
    }
    *_, last = trainer("ALE/MsPacman-v5", settings).train_async()
    assert last.state == "finished" and last.return_mean % 5 == 0 and last.return_mean >= 50
    with Replay.open(name, url=url) as replay:
        rows = replay.sample(512).data
    assert set(rows["reward"]) == {0, 1}
    assert rows["obs"].dtype == np.uint8 and (rows["obs"][:, 1:] == rows["next_obs"][:, :3]).all()
    assert load_policy(name, url=url).act(rows["obs"][0]) in range(9)


def test_tensorboard_has_each_event_of_the_run_once_across_a_resume(
    trainer, store, url, name, tmp_path
):
    trainer().train()
    Trainer.resume(name, steps=2000, url=url, home=tmp_path).result()
    board = EventAccumulator(str(tmp_path / "runs" / name / "tensorboard")).Reload()
    events = [event for event in history(store, name) if event.state != "starting"]
    assert [point.step for point in board.Scalars("replay/size")] == [e.env_steps for e in events]
    assert len(events) >= 4
