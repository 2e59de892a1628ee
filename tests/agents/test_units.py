"""The units of observations and rewards drop out."""

import gymnasium
import numpy as np
import pytest
import torch

from pipeline.agents.exporting import ExportedPolicy, export_policy
from pipeline.agents.rewards import RunningRewardUnit
from tests.agents.models import batch_for, build, stacked


class Wide(gymnasium.Env):
    observation_space, action_space = (gymnasium.spaces.Box(-1, 1, (size,)) for size in (9000, 2))

    def reset(self, *, seed=None, options=None):
        return np.zeros(9000, np.float32), {}

    def step(self, action):
        return np.zeros(9000, np.float32), 0.0, False, True, {}


@pytest.mark.parametrize("backend", ["torch", "fused"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(
    ("obs_factor", "shift", "reward_factor"), [(2**-20, 0, 2**10), (2**10, 0, 2**-20), (1, 64, 1)]
)
def test_the_same_is_learned_in_any_units(env, backend, obs_factor, shift, reward_factor):
    def learned(obs_factor=1, shift=0, reward_factor=1):
        model = build(env, {"learn.backend": backend})
        rows = batch_for(model)
        rows |= {name: rows[name] * obs_factor + shift for name in ("obs", "next_obs")}
        rows["reward"] *= reward_factor
        torch.manual_seed(0)
        priorities, metrics = model.learn(stacked(*[rows] * 4), np.ones((4, 8), np.float32))
        in_env_units = [*priorities[-1], *model.values(rows), metrics["q_mean"], metrics["td_abs"]]
        return [*np.divide(in_env_units, reward_factor), metrics["loss"]]

    assert learned(obs_factor, shift, reward_factor) == pytest.approx(learned(), abs=2e-3, rel=1e-3)


@pytest.mark.parametrize("backend", ["torch", "fused"])
def test_an_element_that_never_varied_is_ignored_also_by_a_large_export(backend, tmp_path):
    model = build(Wide, {"learn.backend": backend, "agent.hidden": [4]})
    rows = batch_for(model)
    rows["obs"][:, 0] = 0.1
    model.learn(stacked(rows), np.ones((1, 8), np.float32))
    expected = model.act(rows)
    rows["obs"][:, 0] = 0.1000001
    assert model.act(rows) == pytest.approx(expected)
    if backend == "torch":  # Above 8,192 elements, the exporter simplifies otherwise.
        export_policy(model.eval(), tmp_path / "policy.onnx")
        exported = ExportedPolicy(tmp_path / "policy.onnx", model.spaces)
        assert exported.act({"obs": rows["obs"]}) == pytest.approx(expected, abs=1e-4)


def test_the_unit_follows_the_mean_return_or_a_rare_large_reward():
    def unit_after(*batches):
        unit = RunningRewardUnit(discrete=False)
        for rewards, discounts in batches:
            unit.observe(torch.tensor(rewards), torch.tensor(discounts))
        return unit.size.item()

    nothing, steady = ([0.0] * 96, [0.0] * 96), ([3.0, -3.0], [0.9, 0.9])
    assert unit_after(nothing) == 1
    assert unit_after(steady) == pytest.approx(3 / 0.1 / 30)
    assert unit_after(steady, ([9.0, 9.0], [0.9, 0.5])) == pytest.approx(6 / 0.2 / 30)
    assert unit_after(([60.0], [0.0]), nothing) == pytest.approx(60 / 30)
    assert unit_after(([3.0], [1.0])) == pytest.approx(3 * 1000 / 30)
