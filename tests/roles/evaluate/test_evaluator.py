"""A run's evaluations: their seeds, their deadlines, and the choice of the best weights."""

import random
import time

import numpy as np
import pytest
import torch

from replayflow import Config, Trainer
from replayflow.pipeline.roles.evaluate.controllers import Greedy
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.views.report.writing import write_report
from replayflow.pipeline.views.summary import outcome
from tests.support.instances import planned
from tests.support.simulators.basic import Counting, Levers, Noise


class Dice(Counting):
    """Draws from everything, and ignores the seed that it is given."""

    def __init__(self):
        super().__init__()
        self.bias = random.random()

    def reset(self, **arguments):
        return super().reset()

    def step(self, action):
        obs, _, *rest = super().step(action)
        own = self.np_random.random() + self.observation_space.sample()[0] + self.bias
        return obs, own + random.random() + np.random.random() + torch.rand(()), *rest  # noqa: NPY002


def test_one_seed_gives_one_result_whatever_the_simulator_draws_from(trainer, store, name):
    trainer(Dice, {"steps": 100}).train()
    first, again, other = (evaluate(Run.open(store, name), "best", 3, seed) for seed in (1, 1, 2))
    assert first == again != other


def test_evaluations_may_have_arguments_of_their_own(trainer, store, name):
    settings = {"env.kwargs": {"length": 2, "terminates": True}, "eval.env_kwargs.length": 4}
    assert trainer(Counting, {**settings, "steps": 100}).train()[0].eval_return == 15
    run = Run.open(store, name)
    assert evaluate(run, "best", 1, 0).return_mean == 15
    assert evaluate(run, "best", 1, 0, None, ["env.kwargs.length=5"]).return_mean == 31
    with pytest.raises(ValueError, match=r"cannot change env\.normalize_obs"):
        evaluate(run, "best", 1, 0, None, ["env.normalize_obs=false"])
    with pytest.raises(ValueError, match=r"obs is .*but the run"):
        evaluate(run, "best", 1, 0, None, {"env.id": Noise})
    with pytest.raises(ValueError, match=r"With eval\.env_kwargs: .*lenght"):
        planned(Counting, {"eval.env_kwargs.lenght": 4})


def test_without_evaluation_the_last_weights_are_the_best(trainer, store, name):
    (result,) = trainer(Counting, {"eval.episodes": 0, "steps": 400, "eval.every": 100}).train()
    run = Run.open(store, name)
    assert (result.state, result.eval_return, run.state().evaluation) == ("finished", None, None)
    assert evaluate(run, "best", 1, 0).return_mean == 7
    for key, value in (("target_return", 1), ("publish", "policy.pt2")):
        with pytest.raises(ValueError, match=f"{key} goes by evaluations"):
            Config.load(set={"eval.episodes": 0, key: value})


def test_the_score_of_episodes_that_never_end_says_so(trainer, store, name):
    settings = {"env.kwargs.length": 10**9, "eval.max_episode_steps": 4, "steps": 100}
    (result,), run = trainer(Counting, settings).train(), Run.open(store, name)
    assert result.eval_return == 1 + 2 + 4 + 8 and "No episode ended" in outcome(result)
    with pytest.warns(match=r"No episode ended.*env\.max_episode_steps"):
        evaluate(run, "best", 2, 0)


class Idle:
    def act(self, obs):
        return np.zeros(len(obs["obs"]), int)


class Days(Counting):
    """Walks through a table of days whatever its seed, and pays the day's number at its end."""

    day = 0

    def reset(self, **arguments):
        self.day += 1
        return super().reset()

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, self.day * truncated, terminated, truncated, info


def test_instances_that_repeat_one_another_count_no_episode_twice():
    repeating, plain = (Player(planned(env), 20) for env in (Days, Counting))
    assert len({one.total_reward for one in repeating.play(Greedy(Idle()), range(20))}) == 20
    assert list(plain.rounds(range(20))) == [range(20)]


class Slow(Counting):
    """Each step takes a second of a clock of its own."""

    now = 0

    def step(self, action):
        Slow.now += 1
        return super().step(action)


@pytest.mark.parametrize(("seconds", "episodes"), [(1, 0), (31, 10), (1000, 20)])
def test_a_deadline_is_filled_with_whole_episodes(monkeypatch, seconds, episodes):
    player = Player(planned(Slow), 20)
    monkeypatch.setattr("replayflow.pipeline.roles.evaluate.playing.time", type(time)("time"))
    monkeypatch.setattr(
        "replayflow.pipeline.roles.evaluate.playing.time.monotonic", lambda: Slow.now, raising=False
    )
    deadline = Slow.now + seconds
    played = player.play(Greedy(Idle()), range(20), deadline=deadline)
    assert [one[:2] for one in played] == [(7, 3)] * episodes
    assert Slow.now <= deadline + 1


def test_the_best_weights_are_chosen_on_the_task_as_it_now_is(trainer, url, name, tmp_path, store):
    (pays := tmp_path / "pays.txt").write_text("[5, 0]")
    settings = {"env.kwargs.pays": str(pays), "replay.capacity": 200, "eval.every": 200}
    quick = {"agent.gamma": 0.1, "learn.lr": 0.03, "learn.samples_per_insert": 8, "steps": 400}
    assert trainer(Levers, settings | quick).train()[0].eval_return == 50
    pays.write_text("[0, 1]")
    assert Trainer.resume(name, steps=1200, url=url, home=tmp_path).result()[0].eval_return == 10
    assert checkpoints.best_weights(Run.open(store, name)).fence == 2


def test_a_change_of_task_is_marked_and_outdates_the_best_score(
    trainer, url, name, tmp_path, store
):
    (before,) = trainer(Levers, {"env.kwargs.pays": [5, 5], "steps": 300}).train()
    place, changes = {"url": url, "home": tmp_path}, {"env.kwargs.pays": [1, 1]}
    assert Trainer.resume(name, steps=600, set=changes, **place).result()[0].eval_return == 10
    write_report([Run.open(store, name)], tmp_path / "report.html")
    page = " ".join((tmp_path / "report.html").read_text().split())
    assert f"changed at {before.env_steps} steps" in page


class Sluggish(Counting):
    def __init__(self, seconds=0):
        super().__init__(length=2)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return super().step(action)


def test_a_time_limit_cuts_the_closing_evaluations_short(trainer, monkeypatch):
    monkeypatch.setattr("replayflow.pipeline.roles.evaluate.closing._GRACE_SECONDS", 2.5)
    slow = {"eval.env_kwargs.seconds": 0.05, "eval.episodes": 5000, "env.check": False}
    job = trainer(Sluggish, {**slow, "max_time": 0.5, "steps": None}).train_async()
    assert {"evaluating the last weights", "scoring the best weights"} & {one.doing for one in job}
    (result,) = job.result()
    assert result.eval_return == 3 and "of 5000 closing episodes" in result.note
