"""Runs that begin with a table: their spaces, their rows, and the episodes that they hold out."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from replayflow import Config, ExternalEnv
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.create import check_preload, create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.runs.held_out import count_episodes, read_held_out
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.probes import stored_rows

COLUMNS = {"data.obs": "mark,other", "data.action": "power", "data.reward": "gain"}


@pytest.fixture
def planned(tmp_path, name):
    """Plans a run on a table whose observations count its rows."""

    def make(rows=12, power=(0.5, 7.5), episode_rows=None, env=None, **settings):
        marks = np.arange(rows)
        table = {"mark": marks, "other": 0, "power": np.resize(power, rows), "gain": 1}
        table["batch"] = marks // (episode_rows or rows)
        pd.DataFrame(table).to_csv(file := tmp_path / f"{rows}-{power}.csv")
        given = COLUMNS | {"data.episode": "batch", "data.time": [], "agent.n_step": 1} | settings
        return plan(Config.load(env=env, preload=file, set=given), name, local=True)

    return make


def test_the_spaces_come_from_the_table(planned):
    record = planned()
    assert (record.source, record.config.learner_steps) == ("recorded", 10_000)
    assert record.spaces.parts[0].shape == (2,)
    assert [bound.tolist() for bound in record.spaces.actions.parts[0].bounds()] == [[0.5], [7.5]]
    wider = planned(**{"data.action_low": 0, "data.action_high": 9}).spaces.actions
    assert (wider.parts[0].low, wider.parts[0].high) == ((0,), (9,))
    (choice,) = planned(power=(1, 3)).spaces.actions.parts
    assert (choice.shape, choice.starts, choice.sizes) == ((), (1,), (3,))


def test_those_spaces_fit_a_simulator_whose_actions_include_the_recorded_ones(planned):
    ours, obs = planned().spaces, spaces.Box(0, 99, (2,), np.float64)
    ours.require(Spaces.of(obs, spaces.Box(0, 9, (1,))), "the run")
    for misfit in (spaces.Box(1, 9, (1,)), spaces.Box(0, 9, (2,)), spaces.Discrete(9)):
        with pytest.raises(InputError, match="The environment's action"):
            ours.require(Spaces.of(obs, misfit), "the run")


def test_columns_fill_the_parts_of_an_environments_observation(planned, workspace):
    parts = spaces.Dict(a=spaces.Box(0, 99, (1,)), b=spaces.Discrete(2))
    record = planned(4, env=ExternalEnv(parts, spaces.Box(0, 9, (1,))), learner_steps=1)
    rows = stored_rows(workspace.store, create(workspace, record).name)
    assert (rows["next_obs.a"].ravel().tolist(), rows["obs.b"].tolist()) == ([1, 2, 3], [0, 0, 0])
    with pytest.raises(InputError, match="names 2 columns, but the environment's obs has 4"):
        check_preload(planned(env="CartPole-v1"))
    with pytest.raises(InputError, match=r"action is 7.5 in the step of row 3"):
        check_preload(planned(env=ExternalEnv(parts, spaces.Box(0, 5, (1,))), learner_steps=1))


@pytest.mark.parametrize(
    ("episode_rows", "steps", "episodes"), [(41, 4000, 100), (None, 4099, 103)]
)
def test_held_out_episodes_never_reach_the_learner(
    planned, workspace, episode_rows, steps, episodes
):
    run = create(workspace, planned(4100, episode_rows=episode_rows))
    held_out, learned = read_held_out(run), stored_rows(workspace.store, run.name)
    marks = [part["obs"][:, 0].tolist() for part in (*held_out, learned)]
    assert len(set().union(*marks)) == sum(map(len, marks)) == steps
    assert list(map(count_episodes, held_out)) == pytest.approx(
        [0.1 * episodes, 0.15 * episodes], abs=1.5
    )
    assert (run.record.judge, run.record.held_out_steps) == ("held_out", steps - len(marks[2]))


def test_a_share_that_holds_out_too_little_is_refused(planned, workspace):
    with pytest.raises(InputError, match="too few episodes"):
        create(workspace, planned(4100, **{"data.held_out": 0.01}))


def test_nothing_is_held_out_beside_a_simulator_or_of_too_few_episodes(planned, workspace):
    simulator = {"env": "MountainCarContinuous-v0", "collect.collectors": 0, "learner_steps": 1}
    run = create(workspace, planned(4100, (0, 0.5), 41, **simulator))
    assert (read_held_out(run), run.record.preloaded_rows) == (None, 4000)
    with pytest.warns(UserWarning, match="too few episodes, so no episode is held out"):
        check_preload(planned())
    with pytest.raises(InputError, match=r"agent.memory, so data.held_out cannot apply"):
        check_preload(planned(**{"agent.memory": 8, "data.held_out": 0.4}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.reward": None}, "data.reward is not set"),
        ({"collect.collectors": 2}, "collectors have nothing to step"),
        ({"data.obs": "mark,power"}, "'power' is in both"),
        ({"eval.baseline": "rules.py:rule"}, "needs a simulator or actors"),
    ],
)
def test_what_a_table_cannot_do_is_refused_at_the_start(planned, settings, message):
    with pytest.raises(InputError, match=message):
        planned(**settings)
