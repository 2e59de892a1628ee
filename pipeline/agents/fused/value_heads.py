"""The fused twins of the value heads. All that the fused backend knows of a head is in its twin.

A twin is a named tuple of the head's constants, whose methods are compiled into each agent's
kernels. Here `outputs` are (head.size, batch). Constants in arithmetic on arrays must be float32.
"""

import math
from functools import singledispatch
from typing import NamedTuple, Protocol

import numpy as np

from replayflow.pipeline.agents.fused.batches import clipped, copy_into
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, helper, with_compiled_methods
from replayflow.pipeline.agents.value_heads import (
    LEAST_SCALE,
    MOST_LOG_SCALE,
    SCALE_WEIGHT,
    HeteroscedasticHead,
    ScalarHead,
    ValueHead,
    precision,
)

helper(precision)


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
        bounded = np.minimum(np.maximum(errors, -self.huber_width), self.huber_width)
        loss = np.sum(weights * bounded * (errors - bounded / 2))
        return np.float64(loss), self.expected_backward(outputs, weights * bounded)

    def priority(self, outputs: Matrix, targets: Vector) -> Vector:
        errors: Vector = targets - self.expected(outputs)
        return np.abs(errors)


@fused_head.register
def _(head: ScalarHead) -> FusedHead:
    return FusedScalarHead(np.float32(head.arguments.huber_width))


@with_compiled_methods
class FusedHeteroscedasticHead(NamedTuple):
    """The twin of `HeteroscedasticHead`."""

    huber_width: float

    def expected(self, outputs: Matrix) -> Vector:
        values: Vector = outputs[0]
        return values

    def expected_backward(self, outputs: Matrix, of_values: Vector) -> Matrix:
        of_outputs = np.zeros(outputs.shape, np.float32)
        copy_into(of_values, of_outputs[0])
        return of_outputs

    def loss(self, outputs: Matrix, targets: Vector, weights: Vector) -> tuple[float, Matrix]:
        loss, of_outputs = 0.0, np.zeros(outputs.shape, np.float32)
        for i in range(len(targets)):
            error = outputs[0, i] - targets[i]
            bounded = clipped(error, self.huber_width)
            learned = math.exp(min(outputs[1, i], MOST_LOG_SCALE))
            scale = LEAST_SCALE + learned
            of_value, of_scale = weights[i] * precision(scale), weights[i] * SCALE_WEIGHT
            surprise = abs(error) / scale
            loss += of_value * bounded * (error - bounded / 2)
            loss += of_scale * (math.log(scale / LEAST_SCALE) + surprise)
            of_outputs[0, i] = of_value * bounded
            if outputs[1, i] <= MOST_LOG_SCALE:
                of_outputs[1, i] = of_scale * (1 - surprise) * learned / scale
        return loss, of_outputs

    def priority(self, outputs: Matrix, targets: Vector) -> Vector:
        errors: Vector = targets - self.expected(outputs)
        return np.abs(errors)


@fused_head.register
def _(head: HeteroscedasticHead) -> FusedHead:
    return FusedHeteroscedasticHead(float(head.arguments.huber_width))
