"""The compiled loops. Importing this compiles them, or loads them from the user's cache.

They share one file because numba's cache does not notice a change in another file's function.

A network's `parameters` lie end to end in torch's order: for each layer its matrix and bias, and
for a hidden one LayerNorm's gain and shift. Its `tape` has, for each hidden layer, a row of
LayerNorm's scales, then the normalized values, then the activations.
"""

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  Behind np.dot. Loaded now, forked roles share it.
from numpy import float32
from numpy.typing import NDArray

from replayflow.pipeline.agents.adam import BETAS, EPSILON
from replayflow.pipeline.agents.fused.cache import locked_cache, note_compiled

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

_VECTOR, _MATRIX, _INTEGERS, _PICKS = "f4[::1]", "f4[:, ::1]", "i8[::1]", "i8[:, ::1]"
_ZERO, _ONE, _HALF = float32(0), float32(1), float32(0.5)
_LAYER_NORM_EPSILON = float32(1e-5)
# Moments of an unused unit decay into denormal numbers, which some processors are very slow at.
_NEGLIGIBLE = float32(1e-30)
# Sums may be reordered, which lets them use vector instructions. NaN and infinity keep their
# meaning, unlike under the whole of fastmath, so a divergence reaches the checks.
_LIBERTIES = {"reassoc", "contract", "nsz"}


def _kernel(*types: str) -> Callable[[Function], Function]:
    def compiled(function: Function, cache: bool) -> Function:
        signature = f"({', '.join(types)})"
        jit = numba.njit(
            signature, cache=cache, nogil=True, fastmath=_LIBERTIES, error_model="numpy"
        )
        return cast(Function, jit(function))

    def cached(function: Function) -> Function:
        config: Any = numba.config
        usual = config.CACHE_DIR  # A simulator's own kernels stay where they were.
        with locked_cache() as folder:
            if folder is None:
                return compiled(function, cache=False)
            config.CACHE_DIR = str(folder)
            try:
                return compiled(function, cache=True)
            except (EOFError, UnpicklingError):  # A power cut has left a file short.
                for file in folder.rglob(f"kernels.{function.__name__}-*"):
                    file.unlink()
                return compiled(function, cache=True)
            finally:
                config.CACHE_DIR = usual

    return cached


_inner = numba.njit(fastmath=_LIBERTIES, error_model="numpy")


@_inner
def _layer(flat: Floats, start: Any, inputs: int, width: int) -> tuple[Floats, Floats]:
    """A layer's matrix, and its vectors end to end."""
    middle = start + width * inputs
    return flat[start:middle].reshape((width, inputs)), flat[middle : middle + 3 * width]


@_inner
def _activate(vectors: Floats, scale: Floats, values: Floats, activations: Floats) -> None:
    """Bias, LayerNorm (Ba et al. 2016) and ReLU. `values` is left normalized."""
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


@_inner
def _activate_backward(
    vectors: Floats, scale: Floats, normalized: Floats, slopes: Floats, gradients: Floats
) -> None:
    """Turns the activations' `slopes` into those before `_activate`, and fills `gradients`."""
    width, samples = slopes.shape
    mean, tilt, share = np.zeros(samples, float32), np.zeros(samples, float32), float32(1 / width)
    for unit in range(width):
        gain, shift = vectors[width + unit], vectors[2 * width + unit]
        of_gain = of_shift = _ZERO
        for i in range(samples):
            value, slope = normalized[unit, i], slopes[unit, i]
            slope = slope if value * gain + shift > _ZERO else _ZERO
            of_gain += slope * value
            of_shift += slope
            slope *= gain
            slopes[unit, i] = slope
            mean[i] += slope
            tilt[i] += slope * value
        gradients[width + unit], gradients[2 * width + unit] = of_gain, of_shift
    for unit in range(width):
        of_bias = _ZERO
        for i in range(samples):
            slope = (slopes[unit, i] - (mean[i] + normalized[unit, i] * tilt[i]) * share) * scale[i]
            slopes[unit, i] = slope
            of_bias += slope
        gradients[unit] = of_bias


@_kernel(_VECTOR, _INTEGERS, _MATRIX, _MATRIX, _MATRIX)
def forward(
    parameters: Floats, widths: Integers, inputs: Floats, tape: Floats, outputs: Floats
) -> None:
    start = row = np.int64(0)
    for width in widths[:-1]:
        matrix, vectors = _layer(parameters, start, len(inputs), width)
        values, activations = tape[row + 1 :][:width], tape[row + 1 + width :][:width]
        np.dot(matrix, inputs, values)
        _activate(vectors, tape[row], values, activations)
        start, row, inputs = start + matrix.size + 3 * width, row + 1 + 2 * width, activations
    matrix, bias = _layer(parameters, start, len(inputs), len(outputs))
    np.dot(matrix, inputs, outputs)
    for unit in range(len(outputs)):
        for i in range(outputs.shape[1]):
            outputs[unit, i] += bias[unit]


@_kernel(_VECTOR, _INTEGERS, _MATRIX, _MATRIX, _MATRIX, _VECTOR, "b1")
def backward(
    parameters: Floats,
    widths: Integers,
    inputs: Floats,
    tape: Floats,
    slopes: Floats,
    gradient: Floats,
    whole: bool,
) -> Floats:
    """From the outputs' slopes to the first product's, which it returns. It uses the tape up.

    Without `whole`, the matrices' gradients are left out.
    """
    end, row, last = len(parameters), len(tape), len(widths) - 1
    for index in range(last, -1, -1):
        width, below = widths[index], widths[index - 1] if index else len(inputs)
        end -= width * (below + (1 if index == last else 3))
        matrix, vectors = _layer(parameters, end, below, width)
        of_matrix, of_vectors = _layer(gradient, end, below, width)
        if index == last:
            for unit in range(width):
                of_vectors[unit] = slopes[unit].sum()
        else:
            row -= 1 + 2 * width
            _activate_backward(vectors, tape[row], tape[row + 1 :][:width], slopes, of_vectors)
        seen = tape[row - below : row] if index else inputs
        if whole:
            np.dot(slopes, seen.T, of_matrix)
        if index:
            np.dot(matrix.T, slopes, seen)
            slopes = seen
    return slopes


@_inner
def _gather(inputs: Floats, rows: Integers, patch: Floats) -> None:
    for cell in range(len(rows)):
        row = rows[cell]
        for i in range(inputs.shape[1]):
            patch[cell, i] = inputs[row, i]


@_kernel(_VECTOR, _PICKS, _MATRIX, _MATRIX)
def convolve(parameters: Floats, patches: Integers, inputs: Floats, maps: Floats) -> None:
    """With bias and ReLU. `patches` has, for each place, the rows of `inputs` around it."""
    (places, cells), samples = patches.shape, inputs.shape[1]
    width, patch = len(maps) // places, np.empty((cells, samples), float32)
    matrix, biases = _layer(parameters, 0, cells, width)
    for place in range(places):
        _gather(inputs, patches[place], patch)
        values = maps[place * width :][:width]
        np.dot(matrix, patch, values)
        for unit in range(width):
            bias = biases[unit]
            for i in range(samples):
                output = values[unit, i] + bias
                values[unit, i] = _ZERO if output < _ZERO else output


@_kernel(_PICKS, _MATRIX, _MATRIX, _MATRIX, _VECTOR)
def convolve_backward(
    patches: Integers, inputs: Floats, maps: Floats, slopes: Floats, gradient: Floats
) -> None:
    """Fills the filters' `gradient`, given the slopes at `maps`. It uses those up."""
    (places, cells), samples = patches.shape, inputs.shape[1]
    width, patch = len(maps) // places, np.empty((cells, samples), float32)
    gradient[:] = _ZERO
    of_matrix, of_biases = _layer(gradient, 0, cells, width)
    for place in range(places):
        own, values = slopes[place * width :][:width], maps[place * width :][:width]
        for unit in range(width):
            of_bias = _ZERO
            for i in range(samples):
                slope = own[unit, i] if values[unit, i] > _ZERO else _ZERO
                own[unit, i] = slope
                of_bias += slope
            of_biases[unit] += of_bias
        _gather(inputs, patches[place], patch)
        of_matrix += np.dot(own, patch.T)


@_kernel(_VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR, "f8")
def adam(
    parameters: Floats, gradient: Floats, means: Floats, squares: Floats, steps: Floats, lr: float
) -> None:
    """`steps` has one count for each torch parameter, and they are all equal."""
    for i in range(len(steps)):
        steps[i] += _ONE
    step = float(steps[0])
    size, unbias = float32(lr / (1 - BETAS[0] ** step)), float32((1 - BETAS[1] ** step) ** -0.5)
    for i in range(len(parameters)):
        mean = means[i] + float32(1 - BETAS[0]) * (gradient[i] - means[i])
        square = float32(BETAS[1]) * squares[i] + float32(1 - BETAS[1]) * gradient[i] * gradient[i]
        means[i] = _ZERO if abs(mean) < _NEGLIGIBLE else mean
        squares[i] = _ZERO if square < _NEGLIGIBLE else square
        parameters[i] -= size * mean / (np.sqrt(square) * unbias + float32(EPSILON))


@_kernel(_VECTOR, _VECTOR, "f4")
def follow(target: Floats, online: Floats, rate: float) -> None:
    for i in range(len(target)):
        target[i] += rate * (online[i] - target[i])


@_kernel(_MATRIX, _VECTOR, _VECTOR, _VECTOR, "f4")
def huber_slopes(
    values: Floats, targets: Floats, weights: Floats, priorities: Floats, width: float
) -> float:
    """The weighted mean Huber loss of one or more rows of estimates.

    `values` becomes that loss's slopes, and `priorities` gets each sample's mean |error|.
    """
    estimates, samples = values.shape
    loss = _ZERO
    for i in range(samples):
        share, total = weights[i] / float32(values.size), _ZERO
        for row in range(estimates):
            error = values[row, i] - targets[i]
            slope = min(max(error, -width), width)
            values[row, i] = share * slope
            loss += share * slope * (error - _HALF * slope)
            total += abs(error)
        priorities[i] = total / float32(estimates)
    return float(loss)


@_kernel(_MATRIX, _PICKS, _VECTOR)
def action_value(outputs: Floats, picks: Integers, factors: Floats) -> Floats:
    """A row of the actions' values. `factors` are `Dueling`'s, or there are none."""
    values, first = np.zeros((1, picks.shape[1]), float32), min(len(factors), 1)
    for row in range(len(factors)):
        for i in range(picks.shape[1]):
            values[0, i] += factors[row] * outputs[row, i]
    for element in range(len(picks)):
        for i in range(picks.shape[1]):
            values[0, i] += outputs[first + picks[element, i], i]
    return values


@_kernel(_MATRIX, _PICKS, _VECTOR, "i8")
def action_value_backward(slopes: Floats, picks: Integers, factors: Floats, outputs: int) -> Floats:
    of_outputs, first = np.zeros((outputs, picks.shape[1]), float32), min(len(factors), 1)
    for row in range(len(factors)):
        for i in range(picks.shape[1]):
            of_outputs[row, i] = factors[row] * slopes[0, i]
    for element in range(len(picks)):
        for i in range(picks.shape[1]):
            of_outputs[first + picks[element, i], i] += slopes[0, i]
    return of_outputs


@_kernel(_MATRIX, _INTEGERS)
def best_indices(values: Floats, choices: Integers) -> Integers:
    """For each discrete element, a row of the picks of the highest value."""
    picks, first = np.empty((len(choices), values.shape[1]), np.int64), 0
    for element in range(len(choices)):
        for i in range(values.shape[1]):
            best = first
            for row in range(first + 1, first + choices[element]):
                best = row if values[row, i] > values[best, i] else best
            picks[element, i] = best
        first += choices[element]
    return picks


note_compiled()
