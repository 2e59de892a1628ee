"""What a critic outputs for one action, and how that is read and trained.

DQN and the critics of TD3 and SAC know their outputs only through a `ValueHead`. To add one:

1. Subclass `ValueHead` here, and have `value_head` choose it.
2. Declare the argument that chooses it in `Arguments`, in `arguments.py`, with `Life.WEIGHTS`.
3. Give it a twin for the fused backend, in `fused/value_heads.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from replayflow.pipeline.agents.arguments import Arguments
from replayflow.pipeline.agents.losses import huber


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


def value_head(arguments: Arguments) -> ValueHead:
    """The head that a built-in agent with these arguments has."""
    return ScalarHead(arguments)
