"""The loops that numba compiles. Importing this compiles them, or loads them from the user's cache.

They share one file because numba's cache does not notice a change in another file's function.

A network's `parameters` lie end to end in torch's order: for each layer its matrix and bias, and
for a hidden one LayerNorm's gain and shift. Its `tape` is what a forward pass keeps for the
backward one. For each hidden layer, that is a row of LayerNorm's scales, then the normalized
values, and then the activations.
"""

from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  np.dot needs it, and forked roles then share it.
from numpy import float32
from numpy.typing import NDArray

from replayflow.pipeline.agents.adam import BETAS, EPSILON
from replayflow.pipeline.agents.fused.cache import locked_cache, note_compiled

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

_VECTOR, _MATRIX, _GROUPS = "f4[::1]", "f4[:, ::1]", "f4[:, :, ::1]"
_INTEGERS, _INDICES = "i8[::1]", "i8[:, ::1]"
_ZERO, _ONE, _HALF = float32(0), float32(1), float32(0.5)
_LAYER_NORM_EPSILON = float32(1e-5)
# Adam's moments are set to 0 below this. Those of an unused unit would decay into denormal numbers,
# which some processors are very slow at.
_NEGLIGIBLE = float32(1e-30)
# Sums may be reordered, which lets them use vector instructions. NaN and infinity keep their
# meaning, unlike under the whole of fastmath, so a divergence reaches the checks.
_FASTMATH = {"reassoc", "contract", "nsz"}


def _kernel(*types: str) -> Callable[[Function], Function]:
    """A decorator that compiles a function for arguments of these types, through our own cache."""

    def compiled(function: Function, cache: bool) -> Function:
        signature = f"({', '.join(types)})"
        jit = numba.njit(
            signature, cache=cache, nogil=True, fastmath=_FASTMATH, error_model="numpy"
        )
        return cast(Function, jit(function))

    def cached(function: Function) -> Function:
        config: Any = numba.config
        usual = config.CACHE_DIR  # It is restored for a simulator's own kernels.
        with locked_cache() as folder:
            if folder is None:
                return compiled(function, cache=False)
            config.CACHE_DIR = str(folder)
            try:
                return compiled(function, cache=True)
            except (EOFError, UnpicklingError):  # A power cut has left a file short.
                for file in folder.rglob(f"layers.{function.__name__}-*"):
                    file.unlink()
                return compiled(function, cache=True)
            finally:
                config.CACHE_DIR = usual

    return cached


# A kernel's helpers must be inlined. Otherwise, the process that compiles a kernel calls a copy of
# the helper that was optimized on its own, and that rounds otherwise than the copy in the cache.
_inner = numba.njit(forceinline=True, fastmath=_FASTMATH, error_model="numpy")


@_inner
def _layer(flat: Floats, start: Any, inputs: int, width: int) -> tuple[Floats, Floats]:
    """Views of the layer at `start`: its matrix, and its bias, gain and shift end to end."""
    middle = start + width * inputs
    return flat[start:middle].reshape((width, inputs)), flat[middle : middle + 3 * width]


@_inner
def _activate(vectors: Floats, scale: Floats, values: Floats, activations: Floats) -> None:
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


@_inner
def _activate_backward(
    vectors: Floats, scale: Floats, normalized: Floats, gradients: Floats, of_vectors: Floats
) -> None:
    """The backward pass of `_activate`, which fills `of_vectors`.

    It turns `gradients` in place from those of the activations into those of the values.
    """
    width, samples = gradients.shape
    mean, projection, share = (
        np.zeros(samples, float32),
        np.zeros(samples, float32),
        float32(1 / width),
    )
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


@_kernel(_VECTOR, _INTEGERS, _MATRIX, _MATRIX, _MATRIX)
def forward(
    parameters: Floats, widths: Integers, inputs: Floats, tape: Floats, outputs: Floats
) -> None:
    """Fills `outputs` and `tape` for an `Mlp` whose layers have these `widths`."""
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
    gradients: Floats,
    of_parameters: Floats,
    with_matrices: bool,
) -> Floats:
    """The backward pass of `forward`, given the outputs' `gradients`. It overwrites the tape.

    It fills `of_parameters`, but for the matrices only `with_matrices`. It returns the gradient of
    the first layer's matrix product, from which that of the inputs follows.
    """
    end, row, last = len(parameters), len(tape), len(widths) - 1
    for index in range(last, -1, -1):
        width, below = widths[index], widths[index - 1] if index else len(inputs)
        end -= width * (below + (1 if index == last else 3))
        matrix, vectors = _layer(parameters, end, below, width)
        of_matrix, of_vectors = _layer(of_parameters, end, below, width)
        if index == last:
            for unit in range(width):
                of_vectors[unit] = gradients[unit].sum()
        else:
            row -= 1 + 2 * width
            _activate_backward(vectors, tape[row], tape[row + 1 :][:width], gradients, of_vectors)
        seen = tape[row - below : row] if index else inputs
        if with_matrices:
            np.dot(gradients, seen.T, of_matrix)
        if index:
            np.dot(matrix.T, gradients, seen)
            gradients = seen
    return gradients


@_inner
def _gather(inputs: Floats, rows: Integers, patch: Floats) -> None:
    """Copies these `rows` of `inputs` into `patch`."""
    for cell in range(len(rows)):
        row = rows[cell]
        for i in range(inputs.shape[1]):
            patch[cell, i] = inputs[row, i]


@_kernel(_VECTOR, _INDICES, _MATRIX, _MATRIX)
def convolve(parameters: Floats, patches: Integers, inputs: Floats, maps: Floats) -> None:
    """Fills `maps` with a convolution of `inputs`, after its bias and ReLU.

    `patches` has, for each place of a filter, the rows of `inputs` that lie under it.
    """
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


@_kernel(_INDICES, _MATRIX, _MATRIX, _MATRIX, _VECTOR)
def convolve_backward(
    patches: Integers, inputs: Floats, maps: Floats, gradients: Floats, of_parameters: Floats
) -> None:
    """Fills `of_parameters`, given the `gradients` of the maps, which it overwrites."""
    (places, cells), samples = patches.shape, inputs.shape[1]
    width, patch = len(maps) // places, np.empty((cells, samples), float32)
    of_parameters[:] = _ZERO
    of_matrix, of_biases = _layer(of_parameters, 0, cells, width)
    for place in range(places):
        own, values = gradients[place * width :][:width], maps[place * width :][:width]
        for unit in range(width):
            of_bias = _ZERO
            for i in range(samples):
                gradient = own[unit, i] if values[unit, i] > _ZERO else _ZERO
                own[unit, i] = gradient
                of_bias += gradient
            of_biases[unit] += of_bias
        _gather(inputs, patches[place], patch)
        of_matrix += np.dot(own, patch.T)


@_kernel(_VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR, "f8")
def adam(
    parameters: Floats, gradient: Floats, means: Floats, squares: Floats, steps: Floats, lr: float
) -> None:
    """Takes one step of Adam. `steps` has a count for each torch parameter, and all are equal."""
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
    """Moves `target` by a share `rate` of its way to `online`."""
    for i in range(len(target)):
        target[i] += rate * (online[i] - target[i])


@_kernel(_MATRIX, _VECTOR, _VECTOR, _VECTOR, "f4")
def huber_loss(
    values: Floats, targets: Floats, weights: Floats, priorities: Floats, width: float
) -> float:
    """Returns the weighted mean Huber loss of `values`, which are (estimates, batch).

    It overwrites `values` with that loss's gradient, and `priorities` with each sample's mean
    absolute error.
    """
    estimates, samples = values.shape
    loss = _ZERO
    for i in range(samples):
        share, total = weights[i] / float32(values.size), _ZERO
        for row in range(estimates):
            error = values[row, i] - targets[i]
            clipped = min(max(error, -width), width)
            values[row, i] = share * clipped
            loss += share * clipped * (error - _HALF * clipped)
            total += abs(error)
        priorities[i] = total / float32(estimates)
    return float(loss)


@_kernel(_GROUPS, _INDICES, _VECTOR)
def of_action(outputs: Floats, indices: Integers, factors: Floats) -> Floats:
    """The twin of `ByChoice` and then `of_action`, from (groups, size, batch) to (size, batch).

    `indices` is (elements, batch), and `factors` are those of `ByChoice`.
    """
    (_, size, samples), first = outputs.shape, min(len(factors), 1)
    taken = np.zeros((size, samples), float32)
    for unit in range(size):
        for group in range(len(factors)):
            for i in range(samples):
                taken[unit, i] += factors[group] * outputs[group, unit, i]
        for element in range(len(indices)):
            for i in range(samples):
                taken[unit, i] += outputs[first + indices[element, i], unit, i]
    return taken


@_kernel(_MATRIX, _INDICES, _VECTOR, "i8")
def of_action_backward(of_taken: Floats, indices: Integers, factors: Floats, groups: int) -> Floats:
    """The gradient of the outputs that `of_action` was given, from that of its result."""
    (size, samples), first = of_taken.shape, min(len(factors), 1)
    of_outputs = np.zeros((groups, size, samples), float32)
    for unit in range(size):
        for group in range(len(factors)):
            for i in range(samples):
                of_outputs[group, unit, i] = factors[group] * of_taken[unit, i]
        for element in range(len(indices)):
            for i in range(samples):
                of_outputs[first + indices[element, i], unit, i] += of_taken[unit, i]
    return of_outputs


@_kernel(_MATRIX, _INTEGERS)
def best_indices(values: Floats, choices: Integers) -> Integers:
    """The index of each element's highest value, from (choices, batch) to (elements, batch)."""
    indices, first = np.empty((len(choices), values.shape[1]), np.int64), 0
    for element in range(len(choices)):
        for i in range(values.shape[1]):
            best = first
            for row in range(first + 1, first + choices[element]):
                best = row if values[row, i] > values[best, i] else best
            indices[element, i] = best
        first += choices[element]
    return indices


note_compiled()
