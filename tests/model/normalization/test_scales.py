"""Scales follow the task, no single step decides them, and moving them changes no output."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow.pipeline.model.exporting import ExportedPolicy, export_policy
from replayflow.pipeline.model.normalization.rewards import (
    Rewards,
    RunningRewardUnit,
    common_offset,
    return_scale,
)
from replayflow.pipeline.model.normalization.standardization import robust_moments
from replayflow.pipeline.model.recurrent_state import recall
from tests.support.models import batch_for, build, fit, stacked

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
MIXED = spaces.Tuple([CHOICE, BOX])


def env_of(observation_space, action_space):
    class Sampled(gymnasium.Env):
        def __init__(self):
            self.observation_space, self.action_space = observation_space, action_space

        def reset(self, *, seed=None, options=None):
            return observation_space.sample(), {}

        def step(self, action):
            return observation_space.sample(), 0.0, False, True, {}

    return Sampled


def steady(size=3.0, count=1600):
    return np.resize([size, -size], count), np.full(count, 0.9)


def test_moments_leave_out_an_outlier_but_not_a_rare_flag():
    wave, flag = np.resize([4.0, 6.0], 1001), np.arange(1001) % 500 == 7
    wave[0] = 1e12
    mean, deviation = robust_moments(np.column_stack([wave, flag, np.full(1001, 0.1)]))
    assert mean == pytest.approx([5, 2 / 1001, 0.1])
    assert deviation.tolist() == pytest.approx([1, 0.1, 0])  # The flag reaches the clip exactly.


def test_returns_are_the_mean_reward_over_the_horizon_or_a_recurring_large_one():
    reward, discount = steady()
    assert return_scale(Rewards(reward, discount)) == pytest.approx((3 / 0.1, 3, 3 / 0.1))
    assert return_scale(Rewards(reward, discount * 0 + 1)).largest == pytest.approx(3 * 1000)
    reward[::600] = 500
    assert return_scale(Rewards(reward, discount)).largest == 500
    assert return_scale(Rewards(reward * 0, discount)).largest == 0
    assert return_scale(Rewards(np.arange(1600) == 5, discount)).largest == 1


@pytest.mark.parametrize("rows", [slice(0, 1), slice(1599, None), slice(470, 530)])
def test_one_moment_does_not_move_the_scale_of_returns(rows):
    reward, discount = steady()
    reward[rows] = -1e30
    assert return_scale(Rewards(reward, discount)).largest == pytest.approx(30)


def test_a_constant_in_the_rewards_is_taken_out_only_where_it_dwarfs_the_rest():
    reward, discount = steady()
    assert common_offset(Rewards(reward + 1000, discount)) == pytest.approx(1000 / 0.1)
    assert common_offset(Rewards(reward + 6, discount)) == 0
    assert common_offset(Rewards(reward * 0 - 1, discount)) == 0  # It is all that there is.
    discount[::50] = 0  # Here it is what an episode loses by ending.
    assert common_offset(Rewards(reward + 1000, discount)) == 0


def test_an_offset_leaves_the_values_exact_at_a_termination():
    (reward, discount), unit = steady(), RunningRewardUnit(discrete=False)
    unit.fit([Rewards(reward + 20, discount)], math.inf)
    first, last = unit.normalized(np.array([23.0, 190.0]), np.array([0.9, 0]))
    assert unit.offset == pytest.approx(200)
    assert unit.in_env_units(first + 0.9 * last) == pytest.approx(23 + 0.9 * 190)


AGENTS = [
    (CHOICE, {"learn.backend": "fused"}),
    (spaces.MultiDiscrete([2, 3]), {"agent.kwargs.dueling": False}),
    (BOX, {"learn.backend": "fused"}),
    (BOX, {"agent.kind": "td3", "agent.hidden": []}),
    (MIXED, {"agent.kind": "sac"}),
]


def scattered(model, mean, deviation, size):
    rows, rng = batch_for(model, 200), np.random.default_rng(0)
    for name in ("obs", "next_obs"):
        rows[name] = np.float32(rng.normal(mean, deviation, rows[name].shape))
    return rows | {"reward": np.float32(rng.normal(0, size, 200))}


@pytest.mark.parametrize(("action_space", "settings"), AGENTS)
def test_new_scales_change_no_value_action_or_target(action_space, settings):
    model = build(env_of(spaces.Box(-9, 9, (5,)), action_space), settings | {"learn.lr": 1e-9})
    fit(model, rows := scattered(model, 1, 2, 1))
    rows["reward"] /= 10

    def outputs():
        torch.manual_seed(0)
        actions = model.spaces.actions.flatten(model.act(rows))
        return np.concatenate([model.values(rows), model.priorities(rows), *actions.values()], None)

    before, unit = outputs(), model.networks.reward_unit.size.item()
    assert not fit(model, scattered(model, [1, 4, -2, 0, 1], [3, 3, 3, 9, 1], 6))
    assert model.networks.reward_unit.size == pytest.approx(6 * unit)
    assert model.networks.preprocess.steps[0].mean.tolist() == pytest.approx(
        [1, 4, -2, 0, 1], abs=1.5
    )
    assert outputs() == pytest.approx(before, abs=1e-4)


def test_new_statistics_change_nothing_beside_other_parts_or_in_a_memory():
    parts = {"a": CHOICE, "b": spaces.Box(0, 255, (8, 8), np.uint8), "c": BOX, "d": BOX}
    model = build(env_of(spaces.Dict(parts), BOX), {"agent.memory": 4})
    obs, rng = batch_for(model), np.random.default_rng(0)

    def outputs_after_a_fit(mean, deviation):
        sample = {k: rng.normal(mean, deviation, (50, 4, 2)) for k in ("obs.c", "obs.d")}
        spans = {name: np.ones((4, 2)) for name in sample}
        model.fit_observations(sample | {"length": np.full(50, 2)}, spans)
        recalled, state = recall(model, obs, None)
        return np.concatenate([model.act(recalled), state], None)

    assert outputs_after_a_fit(0, 1) == pytest.approx(outputs_after_a_fit(2, 3), abs=1e-5)


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_after_a_change_of_units_the_policy_acts_as_before(factor):
    model = build(env_of(spaces.Box(-9, 9, (5,)), BOX))
    fit(model, rows := scattered(model, 1, 2, 1))
    values = model.values(rows)
    assert fit(model, rows | {"reward": rows["reward"] * factor})
    assert model.values(rows) == pytest.approx(values * factor, rel=1e-4)
    actions, moved = model.act(rows), rows | {"obs": rows["obs"] * 1000}
    fit(model, moved)
    assert model.act(moved) == pytest.approx(actions, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "at_most"),
    [
        ({"learn.backend": "fused"}, 1e-6),
        ({"agent.network": lambda shape: torch.nn.Flatten(), "env.normalize_obs": True}, 0.02),
    ],
)
def test_an_input_that_starts_to_vary_enters_gently_and_is_then_learned(settings, at_most):
    model = build(env_of(BOX, BOX), settings)
    rows = scattered(model, 0, 1, 1)
    fit(model, rows | {"obs": rows["obs"] * np.float32([1, 0])})
    before = model.act(rows)
    fit(model, rows)
    assert model.act(rows) == pytest.approx(before, abs=at_most)
    rows |= {"reward": rows["obs"][:, 1].copy(), "discount": np.zeros(200, np.float32)}
    for _ in range(50):
        fit(model, rows)
        model.learn(stacked(*[rows] * 4), np.ones((4, 200), np.float32))
    assert np.corrcoef(model.values(rows), rows["reward"])[0, 1] > 0.9


def test_stretched_weights_decay_with_learning():
    model = build(env_of(BOX, CHOICE))
    fit(model, scattered(model, 0, 1, 1))
    fit(model, wider := scattered(model, 0, [8, 1], 1))
    weight = model.agent.q[0][1][0].weight
    stretched = weight.detach().norm(dim=0)
    model.learn(stacked(*[wider] * 200), np.zeros((200, 200), np.float32))
    fit(model, wider)
    kept = np.exp(-2.5 * 200 * 2e-3)
    assert (weight.norm(dim=0) / stretched).tolist() == pytest.approx([8**kept / 8, 1], rel=1e-3)


@pytest.mark.parametrize("backend", ["torch", "fused"])
@pytest.mark.parametrize(
    ("dtype", "centre", "step"), [(np.float64, 5.4e6, 0.002), (np.int64, 1_700_000_000_000, 1)]
)
def test_a_wide_value_keeps_its_precision_also_in_exports(backend, dtype, centre, step, tmp_path):
    def model_and_rows(centre):
        model = build(env_of(spaces.Box(0, 2e12, (1,), dtype), BOX), {"learn.backend": backend})
        rows = batch_for(model) | {"obs": (centre + step * np.arange(8)[:, None]).astype(dtype)}
        fit(model, rows)
        return model, rows

    (model, rows), (plain, plain_rows) = model_and_rows(centre), model_and_rows(0)
    expected = plain.act(plain_rows)
    assert len(np.unique(expected[:, 0])) == 8
    assert model.act(rows) == pytest.approx(expected, abs=1e-4)
    for name in ("policy.pt2", "policy.onnx") if backend == "torch" else ():
        export_policy(model, tmp_path / name)
        exported = ExportedPolicy(tmp_path / name, model.spaces)
        assert exported.act({"obs": rows["obs"]}) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("discrete", "units_in_a_peak"), [(False, 30), (True, 60)])
def test_the_unit_goes_by_the_returns_or_else_by_the_peak(discrete, units_in_a_peak):
    unit, (reward, discount) = RunningRewardUnit(discrete), steady()
    unit.fit([Rewards(reward, discount)], math.inf)
    assert unit.size.item() == pytest.approx(3 / (1 - 0.9) / 30)
    reward[::200] = 500
    unit.fit([Rewards(reward, discount)], math.inf)
    assert unit.size.item() == pytest.approx(500 / units_in_a_peak)


def test_a_costly_start_through_which_all_instances_go_together_is_no_outlier():
    reward, discount = steady(1e-3)
    reward[:100] = np.geomspace(16, 1e-3, 100)
    assert return_scale(Rewards(reward, discount)).peak == 16
    reward[:8] = 1e4
    assert return_scale(Rewards(reward, discount)).peak < 16


@pytest.mark.parametrize(("fall", "keeps_meaning"), [(100, True), (1000, False)])
def test_values_keep_their_meaning_when_a_good_policy_has_far_smaller_costs(fall, keeps_meaning):
    unit = RunningRewardUnit(discrete=False)
    unit.fit([Rewards(*steady())], math.inf)
    factor = unit.fit([Rewards(*steady(3 / fall))], math.inf)
    assert factor == (pytest.approx(fall) if keeps_meaning else None)


def test_scales_grow_at_once_and_shrink_only_as_the_networks_learn():
    model = build("Pendulum-v1", {"learn.lr": 2e-3})
    rows, (step,) = batch_for(model, 64), model.networks.preprocess.standardized.values()

    def sizes_after_fit(factor):
        fit(model, rows | {name: factor * rows[name] for name in ("obs", "reward")})
        return np.append(step.deviation, model.networks.reward_unit.size)

    first = sizes_after_fit(1)
    assert sizes_after_fit(4) == pytest.approx(4 * first)
    assert sizes_after_fit(1) == pytest.approx(4 * first)
    model.learn(stacked(*[rows] * 10), np.ones((10, 64), np.float32))
    assert sizes_after_fit(1) == pytest.approx(4 * first * math.exp(-10 / 1000))
    assert sizes_after_fit(1e-3) == pytest.approx(1e-3 * first)


@pytest.mark.parametrize("sentinels", [[65535], [-999], [9999, -9999]])
@pytest.mark.parametrize("every", [3, 50])
def test_a_value_that_stands_for_no_reading_is_left_out_of_the_moments(sentinels, every):
    values = np.resize([4.0, 5, 5, 6], 1200)
    values[::every] = np.resize(sentinels, 1200 // every)
    mean, deviation = robust_moments(values[:, None])
    assert (mean[0], deviation[0]) == pytest.approx((5, 0.707), abs=0.02)


def test_rare_large_readings_that_differ_are_not_clipped():
    values = np.resize([-1e-3, 1e-3], 1000)
    values[::20] = np.linspace(5, 50, 50)
    assert robust_moments(values[:, None])[1] > 4


@pytest.mark.parametrize("unit", [1e-24, 1e22])
def test_units_whose_squares_float32_cannot_hold_are_standardized(unit):
    model = build(env_of(spaces.Box(-np.inf, np.inf, (5,)), CHOICE))
    rows = scattered(model, 1, 2, 1)
    fit(model, rows := rows | {"obs": rows["obs"] * np.float32(unit)})
    scaled = model.networks.preprocess.steps[0](torch.from_numpy(rows["obs"]))
    assert scaled.var(dim=0).sum() == pytest.approx(3, rel=0.05)


def test_the_largest_float_in_an_element_that_never_varied_changes_no_value():
    model = build(env_of(spaces.Box(-np.inf, np.inf, (5,)), CHOICE))
    fit(model, rows := scattered(model, 0, [1, 1, 1, 1, 0], 1))
    before, glitched = model.values(rows), rows["obs"].copy()
    glitched[7, 4] = np.finfo(np.float32).max
    for _ in range(2):
        fit(model, rows | {"obs": glitched})
    assert model.values(rows | {"obs": glitched}) == pytest.approx(before, abs=1e-5)


@pytest.mark.parametrize("gamma", [0.9, 0.99, 0.9999])
def test_an_offset_is_taken_out_unless_only_rounding_would_be_left(gamma):
    steps = np.resize([5, 5, 5, 4, 3, 2, 1], 1400)
    discount, sums = np.float32(gamma**steps), (1 - gamma**steps) / (1 - gamma)
    assert common_offset(Rewards(np.float32(-7 * sums), discount)) == 0
    constant = 1e6 * (1 - gamma)
    reward = np.float32(constant * sums + np.resize([0, 1], 1400))
    assert common_offset(Rewards(reward, discount)) == pytest.approx(1e6, rel=0.01)
