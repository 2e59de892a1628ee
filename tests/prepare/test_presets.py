import pytest

from pipeline.agents.arguments import ARGUMENTS
from pipeline.config import changed
from pipeline.prepare.plan import plan
from replayflow import Config
from tests.agents.test_model import QUANTILES, moody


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


@pytest.mark.parametrize(
    ("kwargs", "kind"),
    [
        ({}, "sac"),
        ({"target_rate": 0.1}, "sac"),
        ({"policy_delay": 3}, "td3"),
        ({"Target_Noise": 0.1}, "td3"),
        ({"noise_clip": 0.1}, "td3"),
    ],
)
def test_arguments_that_only_td3_takes_select_it_and_the_record_has_them_all(kwargs, kind):
    agent = planned(settings={"agent.kwargs": kwargs}).config.agent
    assert agent.kind == kind
    assert agent.kwargs.keys() == ARGUMENTS[kind].model_fields.keys()
    assert None not in agent.kwargs.values()


@pytest.mark.parametrize("own", [{"agent.kind": QUANTILES}, {"agent.network": moody}])
def test_a_users_network_sees_observations_as_they_are(own):
    assert planned("CartPole-v1").config.env.normalize_obs
    assert not planned("CartPole-v1", own).config.env.normalize_obs


def test_exploration_that_is_given_is_all_there_is():
    assert planned().config.collect.search_steps
    assert not planned(settings={"collect.exploration": 0}).config.collect.search_steps


def released_td3():
    """A record as it was stored before there were presets."""
    record = planned(settings={"agent.kind": "td3", "agent.n_step": 3, "learn.lr": 2e-3})
    stored = record.model_dump(mode="json")
    del stored["config"]["agent"]["unit_free"], stored["config"]["preset"]
    stored["config"]["agent"]["kwargs"] = {}
    stored["config"]["env"]["normalize_obs"] = False
    return type(record).model_validate(stored)


def test_a_run_from_another_takes_its_algorithm_under_the_settings_that_are_given():
    given = {"from_run": "old", "learn.batch_size": 7, "agent.kwargs.target_rate": 0.5}
    config = planned(settings=given).started_from(released_td3()).config
    assert (config.agent.kind, config.agent.n_step, config.agent.unit_free) == ("td3", 3, False)
    assert config.agent.kwargs == {**dict(ARGUMENTS["td3"]()), "target_rate": 0.5}
    assert (config.learn.batch_size, config.collect.exploration) == (7, None)
    assert not config.env.normalize_obs


def test_a_preset_that_is_asked_for_holds_as_far_as_the_weights_and_rows_allow():
    source = released_td3()
    source = source.model_copy(update={"config": changed(source.config, {"agent.hidden": [5]})})
    config = planned(settings={"from_run": "old", "preset": "thrifty"}).started_from(source).config
    assert (config.agent.kind, config.agent.hidden, config.agent.n_step) == ("td3", (5,), 3)
    assert config.learn.samples_per_insert > source.config.learn.samples_per_insert
    assert config.collect.exploration is None
