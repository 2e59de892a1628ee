"""Every way to name an environment gives instances that step alike, or a clear error."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from replayflow import Config, validate_env
from replayflow.pipeline.envs.check.checks import check_env
from tests.support.commands import ROOT, SIMULATORS
from tests.support.instances import started
from tests.support.simulators.basic import Counting


def first_episode(env, **settings):
    stepper = started(env, settings)
    while not (step := stepper.step(np.zeros(stepper.num_envs, int))).episodes:
        pass
    return step.episodes[0].length, bool(step.terminated[0])


@pytest.mark.parametrize(
    "env", [Counting, f"{SIMULATORS}:Counting", "tests.support.simulators.basic:Counting"]
)
def test_a_class_by_object_file_or_module_gets_its_arguments(env):
    assert first_episode(env, **{"env.kwargs": {"length": 5, "terminates": True}}) == (5, True)


@pytest.mark.parametrize("env", [Counting, "CartPole-v1", "Acrobot-v1"])
def test_max_episode_steps_truncates(env):
    assert first_episode(env, **{"env.max_episode_steps": 2}) == (2, False)


class OldStyle:
    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def __init__(self, info):
        self.info = info

    def reset(self):
        return 0

    def step(self, action):
        return 1, 0, True, self.info


@pytest.mark.parametrize(("info", "terminated"), [({}, True), ({"TimeLimit.truncated": 1}, False)])
def test_a_step_of_four_values_is_understood(info, terminated):
    assert first_episode(OldStyle, **{"env.kwargs.info": info}) == (1, terminated)


def test_a_vector_environment_may_fix_its_number_of_instances():
    fixed = Config.load(env=lambda: SyncVectorEnv([Counting] * 5))
    sized = Config.load(env=lambda num_envs: SyncVectorEnv([Counting] * num_envs))
    assert check_env(fixed, thorough=False).fixed_num_envs == 5
    assert check_env(sized, thorough=False).fixed_num_envs is None


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("missing.py:Env", {}, "There is no file missing.py"),
        ("missing_module:Env", {}, "Cannot import missing_module"),
        (str(SIMULATORS), {}, "which name in the file"),
        (f"{SIMULATORS}:Countin", {}, "Did you mean 'Counting'"),
        (Counting, {"lenght": 1}, "env.kwargs.lenght.*Did you mean 'length'"),
        (lambda: 3, {}, "int has no observation_space"),
    ],
)
def test_what_cannot_be_made_is_refused_with_the_reason(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        validate_env(env, **kwargs)


@pytest.mark.parametrize(
    ("env", "reports_outcome"),
    [
        (f"{ROOT}/examples/goal_reaching.py:env", True),
        (f"{ROOT}/examples/catch.py:env", True),
        (f"{SIMULATORS}:Sampled", False),
        ("replayflow/DoubleIntegrator-v0", False),
        ("Blackjack-v1", False),
    ],
)
def test_sound_environments_pass_the_thorough_check(env, reports_outcome, monkeypatch):
    monkeypatch.setattr(
        "replayflow.pipeline.envs.check.checks._FULL_STEPS", 500 if "Integrator" in env else 100
    )
    findings = check_env(Config.load(env=env), thorough=True)
    assert findings.episodes > 0 and findings.reports_outcome == reports_outcome


def test_an_environment_that_is_already_made_can_be_validated_but_not_shared():
    env = Counting()
    validate_env(env)
    for given, message in ((env, "Name its class"), (lambda: env, "the same object each time")):
        with pytest.raises(ValueError, match=message):
            check_env(Config.load(env=given), thorough=False)


def test_a_misspelt_aux_key_is_refused():
    config = Config.load(env=f"{SIMULATORS}:Sampled", set=["env.aux_keys=dial"])
    with pytest.raises(ValueError, match="Did you mean 'dials'"):
        check_env(config, thorough=False)


def test_infos_of_mixed_types_reach_metrics_whole():
    infos = iter([{"cost": 0, "hit": 3}, {"cost": 0.9, "hit": None}])
    stepper = started(lambda: Counting(1, last_info=next(infos)), {"metrics.custom": [len]})
    info = stepper.step(np.zeros(2, int)).info
    assert info["cost"].tolist() == [0, 0.9] and info["_hit"].tolist() == [True, False]
