"""What a critic outputs for one action, and how that is read and trained.

DQN and the critics of TD3 and SAC know their outputs only through a `ValueHead`. To add one:

1. Subclass `ValueHead` here, and have `value_head` choose it.
2. Declare the argument that chooses it in `Arguments`, in `arguments.py`, with `Life.WEIGHTS`.
3. Give it a twin for the fused backend, in `fused/value_heads.py`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.arguments import Arguments
from replayflow.pipeline.agents.losses import huber

LEAST_SCALE = 1e-3
"""The least size of TD error that a `HeteroscedasticHead` expects, in the unit of reward."""
SCALE_WEIGHT = 0.1
"""The weight of the loss that trains such a head's scale, beside the loss of its value."""
MOST_LOG_SCALE = 20.0
"""Its second output is cut off here, so that the exponential stays finite."""


class ValueHead(nn.Module, ABC):
    """Reads `size` outputs of a network as an estimate of one value.

    In every method, the last axis of `outputs` has that size. A head has no parameters, but it is a
    module so that its buffers, if it has any, move to the agent's device.
    """

    size: int
    """The number of outputs for one value."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__()
        self.arguments = arguments

    @abstractmethod
    def expected(self, outputs: Tensor) -> Tensor:
        """The values that `outputs` stand for, from (..., size) to (...)."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each estimate's loss against its TD target, from (..., batch, size) to (..., batch)."""

    def priorities(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each estimate's priority, in the shape of `losses` and in the unit of the values."""
        return (targets - self.expected(outputs)).abs()

    @abstractmethod
    def rescale(self, factor: float, layers: Sequence[nn.Linear]) -> None:
        """Multiplies every value by `factor`, after the unit of reward has changed.

        `layers` are the last layers of the networks whose outputs it reads. It is called without
        gradients, and must change tensors in place, since the fused backend has views of them.
        """


class ScalarHead(ValueHead):
    """One output that is the value itself, trained with the Huber loss of its TD error."""

    size = 1

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return huber(targets - self.expected(outputs), self.arguments.huber_width)

    def rescale(self, factor: float, layers: Sequence[nn.Linear]) -> None:
        """Scales the layers' weights, as in PopArt (van Hasselt et al. 2016)."""
        for layer in layers:
            layer.weight.mul_(factor)
            layer.bias.mul_(factor)


def precision(scale: Any) -> Any:
    """The weight of a value's loss, given the usual size of its TD error, in the unit of reward.

    Weighted least squares has only the last term. Alone, that would neglect the states in which a
    large cost is at stake, since their errors are the largest (Seitzer et al. 2022).
    """
    return 2 + 1 / scale + 0.1 / scale**2


class HeteroscedasticHead(ValueHead):
    """Two outputs: the value, and the logarithm of the size that its TD error usually has.

    That size is the `scale`, and the value's loss is weighted by its `precision`. Under a plain
    squared loss, the rows with large and noisy errors decide the fit, and drown out the small
    differences between a good action and a better one.

    The weight depends on the state and the action, and not on how a row turned out. So the loss is
    still least at the mean return, in which a rare, large cost counts in full.
    """

    size = 2

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The weighted Huber loss, plus a Laplace likelihood that is best at the mean |error|."""
        errors = targets - self.expected(outputs)
        scale = LEAST_SCALE + outputs[..., 1].clamp(max=MOST_LOG_SCALE).exp()
        weights: Tensor = precision(scale.detach())
        of_value = weights * huber(errors, self.arguments.huber_width)
        of_scale = torch.log(scale / LEAST_SCALE) + errors.detach().abs() / scale
        return of_value + SCALE_WEIGHT * of_scale

    def rescale(self, factor: float, layers: Sequence[nn.Linear]) -> None:
        """Scales the values' weights, and shifts the logarithms by as much."""
        for layer in layers:
            layer.weight[0::2] *= factor
            layer.bias[0::2] *= factor
            layer.bias[1::2] += math.log(factor)


def value_head(arguments: Arguments) -> ValueHead:
    """The head that a built-in agent with these arguments has."""
    return HeteroscedasticHead(arguments) if arguments.heteroscedastic else ScalarHead(arguments)
