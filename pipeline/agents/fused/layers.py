"""The forward and backward passes of an `Mlp`.

Its `parameters` lie end to end in torch's order: for each layer its matrix and bias, and for a
hidden one LayerNorm's gain and shift. Its `tape` is what a forward pass keeps for the backward one.
For each hidden layer, that is a row of LayerNorm's scales, then the normalized values, and then the
activations.
"""

from typing import Any

import numpy as np
from numpy import float32

from replayflow.pipeline.agents.fused.compiler import (
    Integers,
    Matrix,
    Vector,
    routine,
    routine_part,
)

_ZERO, _ONE = float32(0), float32(1)
_LAYER_NORM_EPSILON = float32(1e-5)


@routine_part
def layer_at(flat: Vector, start: Any, inputs: int, width: int) -> tuple[Matrix, Vector]:
    """Views of the layer at `start`: its matrix, and its bias, gain and shift end to end."""
    middle = start + width * inputs
    return flat[start:middle].reshape((width, inputs)), flat[middle : middle + 3 * width]


@routine_part
def _activate(vectors: Vector, scale: Vector, values: Matrix, activations: Matrix) -> None:
    """Applies the bias, LayerNorm (Ba et al. 2016) and ReLU. It leaves `values` normalized."""
    width, samples = values.shape
    mean, share = np.zeros(samples, float32), float32(1 / width)
    for unit in range(width):
        bias = vectors[unit]
        for i in range(samples):
            mean[i] += values[unit, i] + bias
    for i in range(samples):
        mean[i] *= share
        scale[i] = _ZERO
    for unit in range(width):
        bias = vectors[unit]
        for i in range(samples):
            centred = values[unit, i] + bias - mean[i]
            values[unit, i] = centred
            scale[i] += centred * centred
    for i in range(samples):
        # A variance that has overflowed would scale the sample to 0, and hide the overflow.
        finite = scale[i] < np.inf
        scale[i] = _ONE / np.sqrt(scale[i] * share + _LAYER_NORM_EPSILON) if finite else np.nan
    for unit in range(width):
        gain, shift = vectors[width + unit], vectors[2 * width + unit]
        for i in range(samples):
            normalized = values[unit, i] * scale[i]
            values[unit, i] = normalized
            output = normalized * gain + shift
            activations[unit, i] = _ZERO if output < _ZERO else output


@routine_part
def _activate_backward(
    vectors: Vector, scale: Vector, normalized: Matrix, gradients: Matrix, of_vectors: Vector
) -> None:
    """The backward pass of `_activate`, which fills `of_vectors`.

    It turns `gradients` in place from those of the activations into those of the values.
    """
    width, samples = gradients.shape
    mean, projection = np.zeros(samples, float32), np.zeros(samples, float32)
    share = float32(1 / width)
    for unit in range(width):
        gain, shift = vectors[width + unit], vectors[2 * width + unit]
        of_gain = of_shift = _ZERO
        for i in range(samples):
            value, gradient = normalized[unit, i], gradients[unit, i]
            gradient = gradient if value * gain + shift > _ZERO else _ZERO
            of_gain += gradient * value
            of_shift += gradient
            gradient *= gain
            gradients[unit, i] = gradient
            mean[i] += gradient
            projection[i] += gradient * value
        of_vectors[width + unit], of_vectors[2 * width + unit] = of_gain, of_shift
    for unit in range(width):
        of_bias = _ZERO
        for i in range(samples):
            gradient = (
                gradients[unit, i] - (mean[i] + normalized[unit, i] * projection[i]) * share
            ) * scale[i]
            gradients[unit, i] = gradient
            of_bias += gradient
        of_vectors[unit] = of_bias


@routine
def forward(
    parameters: Vector, widths: Integers, inputs: Matrix, tape: Matrix, outputs: Matrix
) -> None:
    """Fills `outputs` and `tape` for an `Mlp` whose layers have these `widths`."""
    start = row = np.int64(0)
    for width in widths[:-1]:
        matrix, vectors = layer_at(parameters, start, len(inputs), width)
        values, activations = tape[row + 1 :][:width], tape[row + 1 + width :][:width]
        np.dot(matrix, inputs, values)
        _activate(vectors, tape[row], values, activations)
        start, row, inputs = start + matrix.size + 3 * width, row + 1 + 2 * width, activations
    matrix, bias = layer_at(parameters, start, len(inputs), len(outputs))
    np.dot(matrix, inputs, outputs)
    for unit in range(len(outputs)):
        for i in range(outputs.shape[1]):
            outputs[unit, i] += bias[unit]


@routine
def backward(
    parameters: Vector,
    widths: Integers,
    inputs: Matrix,
    tape: Matrix,
    gradients: Matrix,
    of_parameters: Vector,
    of_inputs: Matrix,
) -> None:
    """The backward pass of `forward`, given the outputs' `gradients`. It overwrites the tape.

    It fills `of_parameters`, unless that is empty. It fills `of_inputs` with the gradient of the
    last inputs, as many as that has rows.
    """
    end, row, last = len(parameters), len(tape), len(widths) - 1
    for index in range(last, -1, -1):
        width, below = widths[index], widths[index - 1] if index else len(inputs)
        end -= width * (below + (1 if index == last else 3))
        matrix, vectors = layer_at(parameters, end, below, width)
        if len(of_parameters):
            of_matrix, of_vectors = layer_at(of_parameters, end, below, width)
        else:
            of_matrix, of_vectors = matrix[:0], np.empty(3 * width, float32)
        if index == last:
            for unit in range(width):
                of_vectors[unit] = gradients[unit].sum()
        else:
            row -= 1 + 2 * width
            _activate_backward(vectors, tape[row], tape[row + 1 :][:width], gradients, of_vectors)
        seen = tape[row - below : row] if index else inputs
        if len(of_matrix):
            np.dot(gradients, seen.T, of_matrix)
        if index:
            np.dot(matrix.T, gradients, seen)
            gradients = seen
        elif len(of_inputs):
            np.dot(matrix[:, below - len(of_inputs) :].copy().T, gradients, of_inputs)
