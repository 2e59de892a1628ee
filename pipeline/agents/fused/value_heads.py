"""The fused twins of the value heads. All that the fused backend knows of a head is in its twin.

A twin is a named tuple of the head's constants, whose methods are compiled into each agent's
kernels. Here `outputs` are (head.size, batch). Constants in arithmetic on arrays must be float32.
"""

from functools import singledispatch
from typing import NamedTuple, Protocol

import numpy as np

from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, with_compiled_methods
from replayflow.pipeline.agents.value_heads import ScalarHead, ValueHead


class FusedHead(Protocol):
    """The twin of a `ValueHead`, with the gradients that autograd would have worked out."""

    def expected(self, outputs: Matrix) -> Vector:
        """The values that `outputs` stand for."""

    def expected_backward(self, outputs: Matrix, of_values: Vector) -> Matrix:
        """The gradient with respect to `outputs`, given that with respect to their values."""

    def loss(self, outputs: Matrix, targets: Vector, weights: Vector) -> tuple[float, Matrix]:
        """The sum of each sample's loss times its weight, and the gradient of that sum."""

    def priority(self, outputs: Matrix, targets: Vector) -> Vector:
        """Each sample's priority."""


@singledispatch
def fused_head(head: ValueHead) -> FusedHead:
    """The twin of `head`, from the function that is registered under its class."""
    raise NotImplementedError(f"{type(head).__name__} has no fused twin in {__name__}.")


@with_compiled_methods
class FusedScalarHead(NamedTuple):
    """The twin of `ScalarHead`."""

    huber_width: np.float32

    def expected(self, outputs: Matrix) -> Vector:
        return outputs.ravel()

    def expected_backward(self, outputs: Matrix, of_values: Vector) -> Matrix:
        return of_values.reshape(outputs.shape)

    def loss(self, outputs: Matrix, targets: Vector, weights: Vector) -> tuple[float, Matrix]:
        errors = self.expected(outputs) - targets
        clipped = np.minimum(np.maximum(errors, -self.huber_width), self.huber_width)
        loss = np.sum(weights * clipped * (errors - clipped / 2))
        return np.float64(loss), self.expected_backward(outputs, weights * clipped)

    def priority(self, outputs: Matrix, targets: Vector) -> Vector:
        errors: Vector = targets - self.expected(outputs)
        return np.abs(errors)


@fused_head.register
def _(head: ScalarHead) -> FusedHead:
    return FusedScalarHead(np.float32(head.arguments.huber_width))
