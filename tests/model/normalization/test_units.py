"""The units of observations and rewards drop out."""

import gymnasium
import numpy as np
import pytest
import torch

from replayflow.pipeline.model.exporting import ExportedPolicy, export_policy
from tests.support.models import batch_for, build, fit, stacked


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
        fit(model, rows)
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
    fit(model, rows)
    model.learn(stacked(rows), np.ones((1, 8), np.float32))
    expected = model.act(rows)
    rows["obs"][:, 0] = 0.1000001
    assert model.act(rows) == pytest.approx(expected)
    if backend == "torch":  # Above 8,192 elements, the exporter simplifies otherwise.
        export_policy(model, tmp_path / "policy.onnx")
        exported = ExportedPolicy(tmp_path / "policy.onnx", model.spaces)
        assert exported.act({"obs": rows["obs"]}) == pytest.approx(expected, abs=1e-4)
