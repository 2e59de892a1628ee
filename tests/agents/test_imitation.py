"""The terms that hold a policy near recorded actions, on numbers worked out on paper."""

import math

import pytest
import torch

from replayflow.pipeline.agents.imitation import (
    CLONING,
    CONSERVATISM,
    TEMPERATURE,
    cloning_loss,
    conservative_losses,
)
from replayflow.pipeline.agents.transitions import Observation


def test_cloning_grows_with_the_values_and_skips_rows_of_weight_0():
    actions, recorded = torch.tensor([[0.5, 0], [1, 1]]), torch.tensor([[0.0, 1, 7], [0, 0, 7]])
    loss = cloning_loss(actions, recorded, torch.tensor([-10.0, 30]), torch.tensor([3.0, 0]))
    assert loss["cloning_loss"] == pytest.approx(CLONING * 20 * 3 * (0.25 + 1) / 2 / 2)


def test_only_legal_choices_are_held_down():
    values = torch.tensor([[1.0, 1, 99]] * 2)
    obs = Observation({}, torch.tensor([[True, True, False], [True, True, True]]))
    losses = conservative_losses(values, obs, torch.tensor([0, 0]))
    assert (losses / CONSERVATISM).tolist() == pytest.approx([TEMPERATURE * math.log(2), 98])


def test_each_element_of_a_joint_action_has_its_own_maximum():
    obs = Observation({}, None, torch.tensor([[0, 1, 2], [3, 4, 3]]))
    losses = conservative_losses(torch.tensor([[5.0, 5, 5, 0, 0]]), obs, torch.tensor([[1, 4]]))
    assert losses.item() / CONSERVATISM == pytest.approx(TEMPERATURE * (math.log(3) + math.log(2)))
