"""Every value head agrees with its fused twin. A new subclass of `ValueHead` is tested as it is."""

import numpy as np
import pytest
import torch

from replayflow.pipeline.agents.arguments import Arguments
from replayflow.pipeline.agents.fused.choices import fused_choices
from replayflow.pipeline.agents.fused.value_heads import fused_head
from replayflow.pipeline.agents.losses import weighted_mean
from replayflow.pipeline.agents.networks.layers import ByChoice, of_action
from replayflow.pipeline.agents.value_heads import HeteroscedasticHead, ScalarHead, ValueHead


def in_columns(outputs):
    """(batch, size) as the twins have it."""
    return outputs.detach().transpose(-1, -2).numpy().copy()


def test_the_scalar_heads_loss_is_squared_within_its_width_and_linear_beyond():
    head, outputs = ScalarHead(Arguments(huber_width=2)), torch.tensor([[1.0], [9.0]])
    targets = torch.tensor([2.0, 4.0])
    assert head.losses(outputs, targets).tolist() == [1 / 2, 2 * (5 - 2 / 2)]
    assert head.priorities(outputs, targets).tolist() == [1, 5]


def test_the_heteroscedastic_loss_is_least_at_the_mean_of_a_rare_cost_and_its_mean_error():
    head, targets = HeteroscedasticHead(Arguments(huber_width=100)), torch.zeros(100)
    targets[0] = -50
    # The errors from the mean of -0.5 are 0.5 for 99 rows and 49.5 for one, or 0.99 on average.
    output = torch.tensor([-0.5, np.log(0.99 - 0.001)], dtype=torch.float32, requires_grad=True)
    loss = head.losses(output.expand(100, 2), targets).mean()
    assert torch.autograd.grad(loss, output)[0].tolist() == pytest.approx([0, 0], abs=1e-5)


def test_a_value_whose_errors_are_usually_small_counts_for_more():
    head, scales = HeteroscedasticHead(Arguments()), torch.tensor([0.01, 0.1, 10])
    outputs = torch.stack([torch.ones(3), torch.log(scales - 0.001)], dim=1).requires_grad_()
    (gradient,) = torch.autograd.grad(head.losses(outputs, torch.zeros(3)).sum(), outputs)
    assert gradient[:, 0].tolist() == pytest.approx([1102, 22, 2.101], rel=1e-4)


@pytest.mark.parametrize("dueling", [False, True])
@torch.no_grad()
def test_a_new_unit_of_reward_rescales_both_the_value_and_its_usual_error(dueling):
    torch.manual_seed(0)
    by_choice, features = ByChoice((3,), 2, dueling), torch.randn(5, 4)
    layer = torch.nn.Linear(4, by_choice.inputs)
    before = by_choice(layer(features))
    HeteroscedasticHead(Arguments()).rescale(3, [layer])
    after = by_choice(layer(features))
    torch.testing.assert_close(after[..., 0], 3 * before[..., 0])
    torch.testing.assert_close(after[..., 1].exp(), 3 * before[..., 1].exp())


def heads(base=ValueHead):
    return [each for kind in base.__subclasses__() for each in (kind, *heads(kind))]


@pytest.mark.parametrize("kind", heads())
def test_a_heads_twin_has_its_values_losses_priorities_and_gradients(kind):
    torch.manual_seed(0)
    head = kind(Arguments())
    twin, outputs = fused_head(head), torch.randn(9, head.size, requires_grad=True)
    targets, weights, of_values = 2 * torch.randn(9), torch.rand(9), torch.randn(9)

    def assert_same(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-5)

    values = head.expected(outputs)
    assert_same(twin.expected(in_columns(outputs)), values.detach())
    (gradient,) = torch.autograd.grad(values, outputs, of_values)
    assert_same(
        twin.expected_backward(in_columns(outputs), of_values.numpy()), in_columns(gradient)
    )

    loss = weighted_mean(head.losses(outputs, targets), weights)
    twins_loss, gradient = twin.loss(in_columns(outputs), targets.numpy(), weights.numpy() / 9)
    assert_same(twins_loss, loss.item())
    assert_same(gradient, in_columns(*torch.autograd.grad(loss, outputs)))
    priorities = head.priorities(outputs.detach(), targets)
    assert_same(twin.priority(in_columns(outputs), targets.numpy()), priorities)


@pytest.mark.parametrize("dueling", [False, True])
def test_an_actions_outputs_are_gathered_alike_for_a_head_of_several(dueling):
    torch.manual_seed(0)
    by_choice, indices = ByChoice((3, 2), 4, dueling), torch.tensor([[0, 3], [2, 4], [1, 4]])
    outputs, of_taken = torch.randn(3, by_choice.inputs, requires_grad=True), torch.randn(3, 4)
    taken = of_action(by_choice(outputs), indices)
    (gradient,) = torch.autograd.grad(taken, outputs, of_taken)
    twin, chosen = fused_choices((3, 2), 4, dueling), in_columns(indices)
    arranged = twin.arrange(in_columns(outputs))
    np.testing.assert_allclose(twin.of_action(arranged, chosen), in_columns(taken), atol=1e-6)
    of_arranged = np.zeros_like(arranged)
    twin.of_action_backward(in_columns(of_taken), chosen, of_arranged)
    np.testing.assert_allclose(twin.arrange_backward(of_arranged), in_columns(gradient), atol=1e-6)
