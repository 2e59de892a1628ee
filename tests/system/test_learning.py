"""Whole runs on tasks whose numbers are awkward, or change."""

from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Config, Trainer
from replayflow.pipeline.replay.table import Table
from tests.support.probes import stored_rows
from tests.support.simulators.basic import Quiz


class Spike(gymnasium.Wrapper):
    """Pendulum, with one reward of `size` at each instance's 300th step."""

    def __init__(self, size=-1e4):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.size, self.steps = size, 0

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.steps += 1
        return obs, self.size if self.steps == 300 else reward, *rest


def level(value=0.0):
    """Pendulum, with one more element that the dynamics ignore."""
    space, env = spaces.Box(-np.inf, np.inf, (4,)), gymnasium.make("Pendulum-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda o: np.float32([*o, value]), space)


class Reading(Quiz):
    """On which side of 5,400,000 does a reading lie, that is at most 0.2 from it?"""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def place(self):
        self.answer = self.np_random.integers(2)
        return np.array([5.4e6 + (self.answer - 0.5) * self.np_random.uniform(0.08, 0.4)])


class Shortcut(Quiz):
    """The first action earns 2 less `penalty`, and the second earns 1."""

    def __init__(self, penalty=0):
        super().__init__()
        self.penalty = penalty

    def place(self):
        self.answer = 0
        return np.float32([self.np_random.random()])

    def step(self, action):
        obs, _, _, ended, info = super().step(action)
        return obs, 1.0 if action else 2.0 - self.penalty, ended, False, info


@pytest.fixture
def train(url, name, tmp_path):
    """Trains with the defaults, and returns the job."""

    def train(env, steps, settings=(), run=name):
        config = Config.load(env=env, steps=steps, set=dict(settings))
        job = Trainer(config, run=run, url=url, home=tmp_path, local=True).train_async()
        job.result()
        return job

    return train


def returns(job):
    return [evaluation.return_mean for evaluation in job.evaluations()]


def test_one_outlying_reward_in_each_instance_does_not_ruin_a_run(train):
    job = train(Spike, 6000, {"eval.env_kwargs.size": 0, "eval.every": 6000})
    assert returns(job)[-1] > -250


def test_a_policy_stays_good_when_an_ignored_input_takes_another_value(train, name):
    assert returns(train(level, 5000, {"eval.every": 5000}))[-1] > -250
    going_on = {"from_run": name, "fresh_replay": True, "env.kwargs.value": 1, "eval.every": 400}
    with pytest.warns(UserWarning, match="differ"):
        assert min(returns(train(level, 1600, going_on, f"{name}-2"))) > -300


def test_a_reading_finer_than_float32_is_learned(train):
    assert train(Reading, 3000, {"agent.gamma": 0.5}).result()[0].eval_return == 10


SHORT = {"agent.n_step": 1, "agent.gamma": 0.5, "eval.episodes": 2}


@pytest.mark.parametrize("asked", [{}, {"replay.priority": False, "replay.shards": 2}])
def test_after_a_change_of_task_the_old_rows_stay_but_are_not_learned_from(
    train, store, name, tmp_path, asked
):
    assert returns(train(Shortcut, 12_000, SHORT | asked))[-1] == 20
    before, place = stored_rows(store, name), {"url": store.url, "home": tmp_path}
    with pytest.warns(UserWarning, match="another env.kwargs.*no longer learned from"):
        job = Trainer.resume(name, steps=15_000, set={"env.kwargs.penalty": 2}, **place)
    assert job.result()[0].eval_return == 10 and returns(job)[-1] == 10
    rows = stored_rows(store, name)
    assert (rows["reward"] == 2).sum() == (before["reward"] == 2).sum() > 6000
    assert (rows["priority"] == 0).sum() == len(before["reward"])

    # A run that starts from it does not bring them back, and one on a third task retires the rest.
    for penalty, retired in ((2, len(before["reward"])), (3, len(rows["reward"]))):
        going_on = SHORT | asked | {"from_run": name, "env.kwargs.penalty": penalty}
        with pytest.warns(UserWarning) if penalty == 3 else nullcontext():
            job = train(Shortcut, 1500, going_on, f"{name}-{penalty}")
        assert (stored_rows(store, job.name)["priority"] == 0).sum() == retired
        assert job.result()[0].learner_steps == (96 if penalty == 2 else 33)


def test_rows_stay_in_use_if_a_change_leaves_the_task_alone(train, store, name, tmp_path):
    train(Shortcut, 1200, SHORT)
    for steps, changes in (
        (1500, {"eval.env_kwargs.penalty": 1}),
        (1800, {"env.kwargs.penalty": 0, "replay.retire_outdated": False}),
    ):
        Trainer.resume(name, steps=steps, set=changes, url=store.url, home=tmp_path).result()
    assert stored_rows(store, name)["priority"].min() > 0


@pytest.mark.parametrize(
    "asked", [{}, {"agent.memory": 4, "collect.num_envs": 256}, {"learn.samples_per_insert": "off"}]
)
def test_a_resume_with_a_fresh_replay_gathers_new_rows_first(train, store, name, tmp_path, asked):
    (first,) = train(Shortcut, 3000, SHORT | asked).result()
    old = Table.open(store, name).counters()
    changes, place = {"env.kwargs.penalty": 5}, {"url": store.url, "home": tmp_path}
    job = Trainer.resume(name, steps=old.env_steps + 512, set=changes, fresh_replay=True, **place)
    assert job.result()[0].learner_steps == first.learner_steps
    assert Table.open(store, name).counters().evicted == old.inserted
    (last,) = Trainer.resume(name, steps=old.env_steps + 3000, **place).result()
    assert last.learner_steps > first.learner_steps
    assert stored_rows(store, name)["reward"].max() == 1


def test_turning_retirement_off_brings_retired_rows_back(train, store, name, tmp_path):
    def retired_after(steps, changes):
        Trainer.resume(name, steps=steps, set=changes, url=store.url, home=tmp_path).result()
        return (stored_rows(store, name)["priority"] == 0).sum()

    train(Shortcut, 1200, SHORT | {"replay.priority": False})
    with pytest.warns(UserWarning, match="no longer learned from"):
        assert retired_after(1500, {"env.kwargs.penalty": 0}) >= 1200
    assert retired_after(1800, {"replay.retire_outdated": False}) == 0
