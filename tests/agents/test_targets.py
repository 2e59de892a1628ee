"""The TD targets of TD3 and SAC, on numbers worked out on paper, for both backends.

Every network here is one linear layer whose weights the test sets. The observation `s` is one
number, and so is the action `a`, from -1 to 1. Each case has two transitions:

| s | a   | reward | discount | next s |
|---|-----|--------|----------|--------|
| 1 | 0.5 | 3      | 0.5      | 2      |
| 1 | 0.5 | 3      | 0        | 2      |

The online critics give `s - 2a = 0` and `-s = -1`. A target `y` of 0 or more therefore has the
priority `(y + (y + 1)) / 2 = y + 0.5`. The second transition terminates, so its target is 3.
"""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow import Config
from replayflow.pipeline.agents.networks.layers import last_layers
from replayflow.pipeline.model.backends import build_model
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.models import stacked

ROWS = {
    "obs": np.float32([[1], [1]]),
    "action": np.float32([[0.5], [0.5]]),
    "reward": np.float32([3, 3]),
    "discount": np.float32([0.5, 0]),
    "next_obs": np.float32([[2], [2]]),
}

pytestmark = pytest.mark.parametrize("backend", ["torch", "fused"])


def set_layers(module, *layers):
    """Each of `layers` has a row for each output: its weights, and then its bias."""
    with torch.no_grad():
        for layer, rows in zip(last_layers(module), layers, strict=True):
            layer.weight.copy_(torch.tensor(rows)[:, :-1])
            layer.bias.copy_(torch.tensor(rows)[:, -1])


def linear_model(kind, backend, **kwargs):
    """A model whose target critics give `3s + 10a` and `s + 8`."""
    agent = {"kind": kind, "hidden": [], "kwargs": kwargs | {"huber_width": 100}}
    config = Config.load(agent=agent, env={"normalize_obs": False}, learn={"backend": backend})
    model = build_model(config, Spaces.of(spaces.Box(-9, 9), spaces.Box(-1, 1)))
    assert model.backend == backend
    set_layers(model.agent.critics, [[1, -2, 0]], [[-1, 0, 0]])
    set_layers(model.agent.target_critics, [[3, 10, 0]], [[1, 0, 8]])
    return model


@pytest.fixture
def noise(monkeypatch):
    """Sets the value that every draw from the standard normal distribution gives."""

    def draw(value):
        monkeypatch.setattr(torch, "randn", lambda shape, **_: torch.full(shape, float(value)))
        monkeypatch.setattr(torch, "randn_like", lambda other: torch.full_like(other, value))
        monkeypatch.setattr(torch.Tensor, "normal_", lambda own: own.fill_(value))

    return draw


def assert_target(model, target):
    """Checks the first transition's target, in a new row's priority and in an update."""
    expected = pytest.approx([target + 0.5, 3.5], abs=1e-4)
    assert model.priorities(ROWS).tolist() == expected
    priorities, metrics = model.learn(stacked(ROWS), np.ones((1, 2), np.float32))
    assert priorities[0].tolist() == expected
    squares = target**2 + (target + 1) ** 2 + 3**2 + 4**2
    assert metrics["loss"] == pytest.approx(squares / 4 / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("action", "draw", "target"),
    [
        # a' = 0.1 + 0.2 * 1 = 0.3. The critics give 6 + 3 and 10, so y = 3 + 9 / 2.
        (0.1, 1, 7.5),
        # a' = 0.6. The critics give 12 and 10, so the second is the lower: y = 3 + 10 / 2.
        (0.6, 0, 8),
        # The noise of 0.2 * -9 is clipped to -0.5, so a' = -0.4: y = 3 + (6 - 4) / 2.
        (0.1, -9, 4),
        # -0.9 - 0.4 is clipped to the action's bound, so a' = -1: y = 3 + (6 - 10) / 2.
        (-0.9, -2, 1),
    ],
)
def test_td3_bootstraps_from_the_lower_value_of_the_target_actors_smoothed_action(
    backend, noise, action, draw, target
):
    model = linear_model("td3", backend, target_noise=0.2, noise_clip=0.5)
    # The target actor gives `action` at the next s of 2. The online actor must play no part.
    set_layers(model.agent.target_actor, [[math.atanh(action) / 2, 0]])
    set_layers(model.agent.actor, [[0, 5]])
    noise(draw)
    assert_target(model, target)


# At the next s of 2, the policy has a mean of ln 2 - 0.5 and a standard deviation of 0.25. A draw
# of 2 makes that u = ln 2, so a' = tanh(u) = (4 - 1) / (4 + 1) = 0.6. The critics give 12 and 10.
#
#   log density = -2^2 / 2 - ln(2 pi) / 2 - ln 0.25 - ln(1 - 0.6^2)
#               = -2 - 0.918939 + 1.386294 + 0.446287 = -1.086358
#
# At a temperature of 0.5, the entropy adds 0.543179 to the value.
@pytest.mark.parametrize(
    ("pessimism", "target"),
    [
        (1, 8.271590),  # 3 + (10 + 0.543179) / 2, from the critics' minimum.
        (0.5, 8.521590),  # 3 + (10.5 + 0.543179) / 2
        (0, 8.771590),  # 3 + (11 + 0.543179) / 2, from their mean.
    ],
)
def test_sac_bootstraps_from_the_pessimistic_value_of_a_draw_plus_its_entropy(
    backend, noise, pessimism, target
):
    model = linear_model("sac", backend, temperature=0.5, pessimism=pessimism)
    set_layers(model.agent.actor, [[math.log(2) / 2, -0.5], [0, math.log(0.25)]])
    noise(2)
    assert_target(model, target)
