"""A `FunctionEnv` behaves as a Gymnasium vector environment, and its faults are named."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, VectorEnv

from replayflow import FunctionEnv, validate_env
from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.make import double_integrator as good
from replayflow.pipeline.envs.make.function import OneInstance
from replayflow.pipeline.envs.stepping import Stepper

ID = "replayflow/DoubleIntegrator-v0"


def test_the_double_integrator_earns_100_for_doing_nothing():
    env = gymnasium.make_vec(ID, 5)
    assert isinstance(env, VectorEnv)
    env.reset(seed=0)
    steps = [env.step(np.zeros((5, 1))) for _ in range(500)]
    assert sum(step[1] for step in steps) == pytest.approx([100] * 5, rel=1e-5)
    assert [step[3].all() for step in steps] == [False] * 499 + [True]


def test_position_moves_by_the_old_velocity_and_force_is_clipped():
    env = good.double_integrator.make(1, seed=0)
    start = env.reset()[0][0, 0]
    states = [env.step([[5.0]])[0][0] for _ in range(2)]
    assert np.allclose(states, [[start, 0.1], [start + 0.01, 0.2]])


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_one_instance_passes_gymnasiums_own_checker():
    check_env(gymnasium.make(ID).unwrapped, skip_render_check=True)


def test_a_seed_fixes_the_episodes():
    first, again, other = (good.double_integrator.make(32, seed).reset()[0] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


def counting(limits):
    def reset(counts, mask):
        counts[mask] = 0
        return counts[mask, None], counts, {"phase": np.zeros(mask.sum(), int)}

    def step(counts, actions):
        counts += 1
        ended = counts == limits
        return (
            counts[:, None],
            counts,
            ended,
            counts,
            {"phase": counts, "done_reason": ended * 3 - 1},
        )

    return FunctionEnv(
        spaces.Box(0, 9, (1,)),
        spaces.Discrete(2),
        setup=lambda info: np.zeros(info.num_envs, int),
        reset=reset,
        step=step,
    )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_mode_resets_only_the_instances_that_ended(mode):
    stepper = Stepper(counting(np.array([2, 3])).make(2, autoreset_mode=mode), EnvSettings(), 0)
    steps = [stepper.step(np.zeros(2, int)) for _ in range(8)]
    for instance, expected in enumerate(([1, 2, 1, 2, 1, 2], [1, 2, 3, 1, 2, 3])):
        real = [step for step in steps if step.valid[instance]][:6]
        assert [step.next_obs["obs"][instance, 0] for step in real] == expected
        assert [step.info["phase"][instance] for step in real] == expected
    assert {episode[:3] for step in steps for episode in step.episodes.values()} == {
        (3, 2, 2),
        (6, 3, 2),
    }


def after_step(change):
    return {"step": lambda data, actions: change(*good.step(data, actions))}


def resets_everyone(data, mask):
    return good.reset(data, np.ones_like(mask))[0][mask], data


def one_nan(obs):
    obs = obs.copy()
    obs[3, 1] = np.nan
    return obs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"setup": lambda info: 1 / 0}, r"ZeroDivisionError.*test_function.py"),
        (
            {"reset": lambda data, mask: data.state},
            "reset returned one ndarray; expected obs, data",
        ),
        ({"reset": lambda d, m: (good.reset(d, m)[1].state, d)}, "masked instances only"),
        ({"reset": resets_everyone}, "reset changed data.state of an instance that was not masked"),
        (after_step(lambda o, *rest: (o.T, *rest)), r"step: obs has shape \(2, 7\).*batch axis"),
        (after_step(lambda o, *rest: (one_nan(o), *rest)), "step: obs is NaN in instance 3"),
        (after_step(lambda o, r, *rest: (o, r[:, None], *rest)), r"rewards has shape \(7, 1\)"),
        (after_step(lambda o, r, *rest: (o, r * np.inf, *rest)), "reward is inf in instance 0"),
        (after_step(lambda o, r, t, d: (o, t, r, d)), "terminated holds"),
        (after_step(lambda *four: (*four, {"x": [1]})), r"info\['x'\] has shape \(1,\)"),
        ({"observation_space": spaces.Dict(x=spaces.Box(-9, 9, (2,)))}, "obs.x is missing"),
        ({"observation_space": spaces.Text(5)}, "obs is a Text, but a FunctionEnv"),
        ({"action_space": spaces.Text(2)}, "action is a Text"),
        ({"action_space": spaces.Box(-np.inf, 1, (1,))}, "must be finite"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_validate_env_names_the_fault(changes, message):
    with pytest.raises(ValueError, match=message):
        validate_env(dataclasses.replace(good.double_integrator, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (after_step(lambda o, r, t, d: (o, r, t, t, d)), "returns no `truncated`"),
        ({"reset": lambda data, mask: (good.reset(data, mask)[0], {})}, "data, not info"),
    ],
)
def test_gymnasiums_order_of_results_is_recognized(changes, message):
    with pytest.raises(ValueError, match=message):
        validate_env(dataclasses.replace(good.double_integrator, **changes))


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        (after_step(lambda o, *rest: (o.astype(float), *rest)), "step: obs has dtype float64"),
        ({"observation_space": spaces.Box(-3, 3, (2,))}, "reset: obs is .*4.0, outside the bounds"),
    ],
)
def test_what_training_takes_is_only_noted(changes, note):
    with pytest.warns(UserWarning, match=note):
        validate_env(dataclasses.replace(good.double_integrator, **changes))


def test_a_reset_that_clears_everyones_hidden_clock_is_found_but_scratch_space_passes():
    def timed(cleared):
        def reset(data, mask):
            data["clock"][mask], data[cleared][:] = 0, 0
            return np.zeros(mask.sum(), int), data

        def step(data, actions):
            data["clock"] += 1
            data["scratch"] += 1
            return 0 * actions, 0 * actions, data["clock"] >= 20, data

        def setup(info):
            return {name: np.zeros(info.num_envs) for name in ("clock", "scratch")}

        return FunctionEnv(
            spaces.Discrete(1), spaces.Discrete(2), setup=setup, reset=reset, step=step
        )

    validate_env(timed("scratch"))
    with pytest.raises(ValueError, match=r"reset changed data\['clock'\]"):
        validate_env(timed("clock").make(5))


def test_text_is_refused_with_a_remedy_that_works_for_functions():
    space = spaces.Dict(x=spaces.Box(0, 1), mission=spaces.Text(9))
    with pytest.raises(ValueError, match=r"obs\.mission is a Text.*Take it out of the space"):
        dataclasses.replace(good.double_integrator, observation_space=space).make()


def test_an_info_may_have_numbers_for_keys():
    def step(data, actions):
        return *good.double_integrator.step(data, actions)[:4], {"stock": {1: [5], 2: [6]}}

    env = OneInstance(dataclasses.replace(good.double_integrator, step=step))
    env.reset(seed=0)
    assert env.step([0.0])[4] == {"stock": {1: 5, 2: 6}}
