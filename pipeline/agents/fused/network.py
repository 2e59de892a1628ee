"""The fused twin of an `Mlp`."""

from typing import NamedTuple

import numpy as np

from replayflow.pipeline.agents.fused import layers
from replayflow.pipeline.agents.fused.compiler import (
    Integers,
    Matrix,
    Vector,
    with_compiled_methods,
)


@with_compiled_methods
class Network(NamedTuple):
    """An `Mlp`, as a view of its parameters."""

    parameters: Vector
    start: int
    """Where those begin among the parameters of its optimizer."""
    widths: Integers
    tape_rows: int
    """How many values a forward pass keeps for each sample."""

    def within(self, flat: Vector) -> "Network":
        """The same network with its part of `flat`, which is an optimizer's array or a target's."""
        parameters, start, widths, tape_rows = self
        return Network(flat[start : start + len(parameters)], start, widths, tape_rows)

    def forward(self, inputs: Matrix, room: Vector) -> "Pass":
        """Maps (features, batch) to (outputs, batch). The pass keeps its tape in `room`."""
        samples = inputs.shape[1]
        tape = room[: self.tape_rows * samples].reshape((self.tape_rows, samples))
        outputs = np.empty((self.widths[-1], samples), np.float32)
        layers.forward(self.parameters, self.widths, inputs, tape, outputs)
        return Pass(self, inputs, tape, outputs)


@with_compiled_methods
class Pass(NamedTuple):
    """A forward pass. It can be followed by one backward pass, while its room is not used again."""

    network: Network
    inputs: Matrix
    tape: Matrix
    outputs: Matrix

    def backward(self, of_outputs: Matrix, gradient: Vector, input_count: int) -> Matrix:
        """Returns the gradient of the last `input_count` inputs, given that of the outputs.

        It fills in the network's part of `gradient`, which is its optimizer's or is empty.
        """
        parameters, start, widths, _ = self.network
        own = gradient[start : start + len(parameters)]
        of_inputs = np.empty((input_count, self.inputs.shape[1]), np.float32)
        layers.backward(parameters, widths, self.inputs, self.tape, of_outputs, own, of_inputs)
        return of_inputs
