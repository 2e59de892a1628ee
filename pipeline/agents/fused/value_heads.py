"""The fused twins of the value heads. All that the fused backend knows of a head is in its twin.

Here the last two axes of `outputs` are (head.size, batch), and those before them may be any.
"""

from abc import ABC, abstractmethod
from functools import singledispatch
from typing import ClassVar

import numpy as np

from replayflow.pipeline.agents.fused import layers as kernels
from replayflow.pipeline.agents.fused.layers import Floats
from replayflow.pipeline.agents.value_heads import ScalarHead, ValueHead


class FusedHead(ABC):
    """The twin of a `ValueHead`, with the gradients that autograd would have worked out."""

    is_linear: ClassVar[bool] = False
    """Whether a value is linear in its outputs. If so, what all choices' outputs have in common
    cannot change their order, and DQN saves the work of adding it."""

    def __init__(self, head: ValueHead) -> None:
        self.head, self.size = head, head.size

    @abstractmethod
    def expected(self, outputs: Floats) -> Floats:
        """The values that `outputs` stand for, from (..., size, batch) to (..., batch)."""

    @abstractmethod
    def expected_backward(self, outputs: Floats, of_values: Floats) -> Floats:
        """The gradient with respect to `outputs`, given that with respect to their values."""

    def priorities(self, outputs: Floats, targets: Floats) -> Floats:
        """Each sample's mean priority over its estimates, from (estimates, size, batch)."""
        return np.asarray(np.abs(targets - self.expected(outputs)).mean(axis=0))

    @abstractmethod
    def loss(
        self, outputs: Floats, targets: Floats, weights: Floats, priorities: Floats
    ) -> tuple[float, Floats]:
        """The mean of all estimates' losses times `weights`, and its gradient.

        `outputs` and the gradient are (estimates, size, batch), and may be the same array. It also
        fills `priorities` as the method of that name would, which a kernel does in the same pass.
        """


@singledispatch
def fused_head(head: ValueHead) -> FusedHead:
    """The twin that is registered under the class of `head`."""
    raise NotImplementedError(f"{type(head).__name__} has no fused twin in {__name__}.")


@fused_head.register(ScalarHead)
class FusedScalarHead(FusedHead):
    """The twin of `ScalarHead`."""

    is_linear = True

    def expected(self, outputs: Floats) -> Floats:
        return outputs[..., 0, :]

    def expected_backward(self, outputs: Floats, of_values: Floats) -> Floats:
        return of_values[..., None, :]

    def loss(
        self, outputs: Floats, targets: Floats, weights: Floats, priorities: Floats
    ) -> tuple[float, Floats]:
        width = self.head.arguments.huber_width
        return kernels.huber_loss(outputs[:, 0], targets, weights, priorities, width), outputs
