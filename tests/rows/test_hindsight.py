"""Hindsight's relabelled copies, on paper and in whole runs."""

import warnings
from contextlib import closing

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow import Actor, Config, Trainer, validate_env
from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.goals.rules import GoalRules
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.roles.builder import Worker
from replayflow.pipeline.rows.hindsight import Hindsight
from replayflow.pipeline.rows.n_step import NStep
from replayflow.pipeline.runs.migrations import upgraded_record
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import WorkerId
from tests.support.probes import stored_rows
from tests.support.simulators import goals as goal_envs
from tests.support.simulators.goals import EndingWalk, Ruleless, Walk, observed

COLUMNS = ("obs.observation", "obs.desired_goal", "reward", "next_obs.observation", "discount")


class EveryGoal:
    """Stands in for the generator: a step's copies take each later place in turn."""

    def integers(self, first, count):
        return first + np.arange(len(first)) % (count - first)


def listed(rows):
    """Returns the (time, goal, return, next time, discount) of each row."""
    assert (rows["obs.desired_goal"] == rows["next_obs.desired_goal"]).all()
    return list(zip(*(rows[name].ravel().tolist() for name in COLUMNS), strict=True))


def rows_of(make, steps=3, flush_every=1000, mode="Disabled", n_step=2, copies=6, clip=False):
    stepper = Stepper(SyncVectorEnv([make], autoreset_mode=mode), EnvSettings(), 0)
    stepper.keep_infos()
    adder = Hindsight(NStep(0.5, n_step, clip), copies, GoalRules(stepper.env), EveryGoal())
    parts, done = [], 0
    while done < steps:
        adder.push(step := stepper.step(np.zeros(1, int)))
        done += step.valid[0]
        if done % flush_every == 0:
            parts.append(adder.take())
    adder.cut_off()
    rows = listed(join([part for part in [*parts, adder.take()] if part]))
    assert len(rows) == steps * (1 + copies)
    return set(rows)


REAL = {(0, 9, 0, 2, 0.25), (1, 9, 0, 3, 0.25), (2, 9, 0, 3, 0.5)}
EARLY_COPIES = {(0, 1, 1, 2, 0.25), (0, 2, 1, 2, 0.25), (0, 3, 0, 2, 0.25)}
COPIES = EARLY_COPIES | {(1, 2, 2, 3, 0.25), (1, 3, 2, 3, 0.25), (2, 3, 4, 3, 0.5)}


@pytest.mark.parametrize("flush_every", range(1, 8))
@pytest.mark.parametrize("mode", AutoresetMode)
class TestOnPaper:
    def test_a_truncated_episode(self, mode, flush_every):
        assert rows_of(Walk, 6, flush_every, mode) == REAL | COPIES

    def test_a_crash_ends_the_episode_under_every_goal(self, mode, flush_every):
        assert rows_of(lambda: Walk(terminates=True), 6, flush_every, mode) == EARLY_COPIES | {
            *[(0, 9, 0, 2, 0.25), (1, 9, 0, 3, 0), (2, 9, 0, 3, 0)],
            *[(1, 2, 2, 3, 0), (1, 3, 2, 3, 0), (2, 3, 4, 3, 0)],
        }

    def test_a_copy_ends_where_its_goal_is_met(self, mode, flush_every):
        assert rows_of(EndingWalk, 6, flush_every, mode) == REAL | {
            *[(0, 1, 1, 1, 0), (0, 2, 1, 2, 0), (0, 3, 0, 2, 0.25)],
            *[(1, 2, 2, 2, 0), (1, 3, 2, 3, 0), (2, 3, 4, 3, 0)],
        }


@pytest.mark.parametrize(
    ("last_info", "end"), [({"is_success": True}, 2), ({}, 2), ({"done_reason": 0}, 3)]
)
def test_an_ending_by_the_real_goal_moves_to_where_another_is_met(last_info, end):
    rows = rows_of(lambda: Walk(goal=3, terminates=True, last_info=last_info))
    assert {row for row in rows if row[:2] == (1, 2)} == {(1, 2, 2, end, 0)}


def test_what_compute_reward_leaves_out_stays_in_and_clipping_comes_last():
    assert (0, 2, -3 + 0.5 * (2 - 3), 2, 0.25) in rows_of(lambda: Walk(toll=3))
    assert (1, 3, -1 + 0.5 * (4 - 3), 3, 0.25) in rows_of(lambda: Walk(toll=3), clip=True)


def test_an_unfinished_episode_is_relabelled_when_collecting_ends():
    copies = {row for row in rows_of(Walk, steps=2) if row[1] != 9}
    assert copies == {(0, 1, 1, 2, 0.25), (0, 2, 1, 2, 0.25), (1, 2, 2, 2, 0.5)}


def test_an_endless_episode_is_relabelled_on_the_way(monkeypatch):
    monkeypatch.setattr("replayflow.pipeline.rows.hindsight._LONGEST_BUFFER", 2)
    rows = rows_of(lambda: Walk(places=range(1, 9)), steps=4)
    assert {row[:2] for row in rows if row[1] != 9} == {
        *[(0, 1), (0, 2), (1, 2)],
        *[(2, 3), (2, 4), (3, 4)],
    }


def test_a_goal_that_moves_on_once_it_is_met_pays_only_under_that_goal():
    class Moving(Walk):
        def step(self, action):
            obs, *rest = super().step(action)
            self.goal += bool(obs["achieved_goal"] == self.goal) * 8
            return obs | {"desired_goal": np.float32([self.goal])}, *rest

    stepper = Stepper(SyncVectorEnv([lambda: Moving(goal=1)]), EnvSettings(), 0)
    stepper.keep_infos()
    adder = Hindsight(NStep(0.5, 1), 3, GoalRules(stepper.env), EveryGoal())
    for _ in range(3):
        adder.push(stepper.step(np.zeros(1, int)))
    assert adder.take()["reward"][3:6].tolist() == [1, 0, 0]


@settings(max_examples=40)
@given(places=st.lists(st.integers(1, 3), min_size=1, max_size=5), n_step=st.integers(1, 6))
def test_every_copy_agrees_with_the_plain_definition(places, n_step):
    expected = set()
    for start in range(len(places)):
        for goal in places[start:]:
            window = places[start : start + n_step]
            k = window.index(goal) + 1 if goal in window else len(window)
            met = goal in window
            expected.add((start, goal, met * 2.0**start, start + k, (not met) * 0.5**k))
    rows = rows_of(lambda: EndingWalk(places), len(places), n_step=n_step)
    assert {row for row in rows if row[1] != 9} == expected


@pytest.mark.parametrize(
    "compute_reward",
    [
        lambda achieved, desired, info: -np.abs(achieved - desired).sum(axis=-1),
        lambda achieved, desired, info: -np.abs(achieved - desired).sum(),
        lambda achieved, desired, info: -np.abs(achieved - desired).sum(axis=1),
        lambda achieved, desired, info: -np.abs(achieved - desired).sum(axis=0),
        lambda achieved, desired, info: np.array([one["reward"] for one in info]),
        lambda achieved, desired, info: info["reward"],
    ],
)
def test_compute_reward_may_take_a_step_or_a_batch(compute_reward):
    env = Walk()
    env.compute_reward = compute_reward
    achieved, infos = np.array([[1, 2], [3, 5]]), [{"reward": -3}, {"reward": -8}]
    assert GoalRules(env).rewards(achieved, 0 * achieved, infos).tolist() == [-3, -8]


SHORT = {"agent.gamma": 0.5, "agent.n_step": 2, "replay.hindsight": 30}


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("Walk", {"env.wrappers": ["gymnasium.wrappers:OrderEnforcing"]}),
        ("Walk", {"env.exclusive": "process", "collect.num_envs": 1}),
        ("functions", {}),
        ("in_processes", {"collect.num_envs": 1}),
    ],
)
def test_a_collector_reaches_compute_reward_and_the_info_of_any_simulator(new_run, env, changes):
    sized = {"collect.block_rows": 12, "env.check": False}
    run = new_run(SHORT | sized | changes, f"{goal_envs.__name__}:{env}")
    with closing(Worker(run, WorkerId("collector"))) as collector:
        collector.step()
    assert set(listed(stored_rows(run.store, run.name))) == REAL | COPIES


@pytest.mark.parametrize("env", ["external", "Walk"])
def test_an_actor_relabels_too(new_run, env):
    alone = {"collect.collectors": 0, "eval.episodes": 0}
    run = new_run(SHORT | alone, f"{goal_envs.__name__}:{env}", local=False)
    with Actor.join(run.name, url=run.store.url) as actor:
        actor.begin(observed(0, 0, 9))
        actor.step(observed(1, 1, 9), 0, info={"prize": 1})
        actor.step(observed(2, 2, 9), 0, info={"prize": 2})
        actor.end(observed(3, 3, 9), 0, terminated=False, info={"prize": 4})
    assert set(listed(stored_rows(run.store, run.name))) == REAL | COPIES


def test_an_actor_whose_goal_function_fails_stores_each_step_once(new_run):
    run = new_run(
        SHORT | {"collect.collectors": 0, "eval.episodes": 0},
        f"{goal_envs.__name__}:external",
        local=False,
    )
    with Actor.join(run.name, url=run.store.url) as actor:
        actor.begin(observed(0, 0, 9))
        actor.step(observed(1, 1, 9), 0, info={"prize": 1})
        with pytest.raises(ValueError, match=r"(?s)KeyError.*Call begin"):
            actor.end(observed(2, 2, 9), 0)
        with pytest.raises(ValueError, match="no episode is under way"):
            actor.end(observed(2, 2, 9), 0, info={"prize": 2})
    assert stored_rows(run.store, run.name)["obs.observation"].ravel().tolist() == [0, 1]


def test_a_new_pace_counts_steps_from_the_resume_on(trainer, store, name, tmp_path):
    (first,) = trainer(Walk, {"steps": 400}).train()
    faster = {"steps": 600, "set": {"learn.samples_per_insert": 8}}
    (result,) = Trainer.resume(name, url=store.url, home=tmp_path, **faster).result()
    assert result.learner_steps - first.learner_steps == (result.env_steps - first.env_steps) // 4


def test_copies_earn_no_updates_and_no_returns_across_a_resume(trainer, store, name, tmp_path):
    (first,) = trainer(Walk, {"steps": 400}).train()
    (result,) = Trainer.resume(name, steps=600, url=store.url, home=tmp_path).result()
    assert first.env_steps < result.env_steps
    assert result.learner_steps == (result.env_steps - 200) * 2 // 32
    assert len(stored_rows(store, name)["reward"]) == 5 * result.env_steps
    assert latest_event(Run.open(store, name)).return_mean == 0


def planned(env, **changes):
    return plan(Config.load(env=env, set=changes), local=True)


class Steered(Walk):
    action_space = Box(-1, 1, (3,))


@pytest.mark.parametrize("given", [{"preset": "thrifty"}, {"agent.kind": "td3"}])
def test_continuous_actions_get_returns_of_one_step_too(given):
    assert planned(Steered, **given).config.agent.n_step == 1
    assert planned(Steered, **given, **{"replay.hindsight": 0}).config.agent.n_step > 1


def test_continuous_actions_keep_their_learning_rate_in_a_short_run():
    assert planned(Steered).config.learn.lr.steps == 400_000
    for env, changes in ((Steered, {"replay.hindsight": 0}), (Walk, {})):
        assert planned(env, **changes).config.learn.lr.steps == "run"


def test_only_a_new_run_of_a_goal_environment_has_hindsight_by_default():
    record = planned(Walk)
    assert (record.config.replay.hindsight, record.config.replay.capacity) == (4, 5_000_000)
    assert (record.config.agent.gamma, record.config.agent.n_step) == (0.95, 1)
    assert planned(Walk, **{"replay.hindsight": 0}).config.agent.gamma == 0.99
    assert planned("CartPole-v1").config.replay.hindsight == 0
    stored = record.model_dump()
    del stored["config"]["replay"]["hindsight"]
    assert Record.model_validate(upgraded_record(stored, 2)).config.replay.hindsight == 0


@pytest.mark.parametrize(
    ("env", "changes", "reason"),
    [
        (Ruleless, {}, "has no compute_reward"),
        (Walk, {"env.aux_keys": ["desired_goal"]}, "no network sees it"),
        (Walk, {"agent.memory": 4}, "agent.memory"),
    ],
)
def test_where_it_cannot_apply_the_default_yields_and_a_request_is_refused(env, changes, reason):
    with pytest.warns(UserWarning, match=f"replay.hindsight is off.*{reason}"):
        assert planned(env, **changes).config.replay.hindsight == 0
    with pytest.raises(ValueError, match=f"replay.hindsight=2 cannot apply.*{reason}"):
        planned(env, **changes, **{"replay.hindsight": 2})


def test_it_is_refused_without_goals():
    with pytest.raises(ValueError, match="no goal to relabel"):
        planned("CartPole-v1", **{"replay.hindsight": 2})


def test_check_env_warns_of_goal_functions_that_disagree_with_step():
    with warnings.catch_warnings(action="error"):
        validate_env(Walk, goal=2)
    with pytest.warns(UserWarning, match="compute_reward disagrees.*gave 0 where step gave -3"):
        validate_env(Walk, toll=3)
    with pytest.warns(UserWarning, match="compute_terminated is true of a step that did not"):
        validate_env(EndingWalk, goal=2)
