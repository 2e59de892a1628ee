"""The presets' values, and what a run that starts from another keeps of them."""

import warnings

import pytest

from replayflow import Config
from replayflow.pipeline.agents.arguments import SACArguments, TD3Arguments
from replayflow.pipeline.prepare.plan import plan
from tests.support.models import QUANTILES, moody


def planned(env="Pendulum-v1", settings=()):
    return plan(Config.load(env=env, set=dict(settings)), local=True)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_thrifty_learns_more_from_each_row_and_a_setting_overrides_it(env):
    fast, thrifty = (planned(env, {"preset": name}).config for name in ("fast", "Thrifty"))
    assert fast.model_dump() == planned(env).config.model_dump()
    assert thrifty.learn.samples_per_insert >= 4 * fast.learn.samples_per_insert
    given = {"preset": "thrifty", "learn.samples_per_insert": 3, "agent.kwargs.target_rate": 0.5}
    own = planned(env, given).config
    assert (own.learn.samples_per_insert, own.agent.kwargs["target_rate"]) == (3, 0.5)


def test_the_record_has_all_of_the_agents_arguments():
    kwargs = planned(settings={"agent.kwargs": {"Target_Rate": 0.3}}).config.agent.kwargs
    assert kwargs.keys() == SACArguments.model_fields.keys()
    assert kwargs["target_rate"] == 0.3 and None not in kwargs.values()


def test_an_argument_of_another_agent_names_that_agent():
    with pytest.raises(ValueError, match=r"sac takes no such.*belongs to agent\.kind=td3"):
        planned(settings={"agent.kwargs": {"policy_delay": 3}})


@pytest.mark.parametrize("own", [{"agent.kind": QUANTILES}, {"agent.network": moody}])
def test_a_users_network_sees_observations_as_they_are(own):
    assert planned("CartPole-v1").config.env.normalize_obs
    assert not planned("CartPole-v1", own).config.env.normalize_obs


def test_exploration_that_is_given_is_all_there_is():
    assert planned().config.collect.search_steps
    assert planned().config.collect.held_share
    collect = planned(settings={"collect.exploration": 0}).config.collect
    assert not (collect.search_steps or collect.held_share)


def test_returns_of_several_steps_hold_no_excursions():
    assert not planned(settings={"agent.n_step": 3}).config.collect.held_share


def test_excursions_are_refused_for_discrete_actions():
    with pytest.raises(ValueError, match=r"held_share.*all discrete"):
        planned("CartPole-v1", {"collect.held_share": 0.1})


@pytest.fixture
def follow(trainer, new_run, name):
    """Trains a run with `first`, and returns the settings of one that starts from it."""

    def settings(first, then):
        trainer("Pendulum-v1", {"steps": 300, "eval.episodes": 0, **first}).train()
        return new_run({"from_run": name, **then}, "Pendulum-v1", f"{name}-next").config

    return settings


UNUSUAL = {"agent.kind": "td3", "agent.kwargs": dict(TD3Arguments()), "env.normalize_obs": False}
UNUSUAL |= {"replay.alpha": 0.6}


def test_a_run_from_another_takes_its_algorithm_under_the_settings_that_are_given(follow):
    config = follow(UNUSUAL | {"learn.lr": 0.002}, {"agent.kwargs.Target_Rate": 0.5})
    assert (config.agent.kind, config.agent.n_step) == ("td3", 3)
    assert config.agent.kwargs == {**dict(TD3Arguments()), "target_rate": 0.5}
    assert (config.learn.lr, config.collect.exploration, config.replay.alpha) == (0.002, None, 0.6)
    assert not config.env.normalize_obs


def test_another_preset_holds_as_far_as_the_weights_and_rows_allow(follow):
    config = follow(UNUSUAL | {"agent.n_step": 2}, {"preset": "thrifty"})
    assert (config.agent.kind, config.agent.n_step, config.replay.alpha) == ("td3", 2, 0.3)
    assert (config.agent.kwargs["target_rate"], config.learn.lr.steps) == (0.05, "run")


@pytest.mark.parametrize("then", [{}, {"preset": "thrifty"}])
def test_the_same_preset_goes_on_along_its_schedule_and_nothing_is_said_to_differ(follow, then):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "These settings differ")
        config = follow({"preset": "thrifty", "max_time": 600}, then | {"eval.episodes": 0})
    assert config.preset == "thrifty" and 99_500 < config.learn.lr.steps <= 99_700


def test_a_rate_that_has_come_down_to_0_is_named(follow):
    with (
        pytest.warns(UserWarning, match="comes down to 0 at step 100"),
        pytest.raises(ValueError, match=r"has come down to 0.*Give a learn\.lr"),
    ):
        follow({"learn.lr": {"start": 0.01, "end": 0, "steps": 100}}, {})
