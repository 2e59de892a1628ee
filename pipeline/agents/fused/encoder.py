"""The fused twin of a `DefaultEncoder`, whose filters are the first of an agent's parameters."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32

from replayflow.pipeline.agents.fused.compiler import (
    Indices,
    Integers,
    Matrix,
    Vector,
    routine,
    routine_part,
    with_compiled_methods,
)
from replayflow.pipeline.agents.fused.layers import layer_at
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, GridEncoder, planes_first
from replayflow.pipeline.spaces.observations import FILTER_SIDE, GridPart

_ZERO = float32(0)


@with_compiled_methods
class Encoder(NamedTuple):
    """Passes each grid of an observation through its filters, and leaves the rest as it is."""

    parts: Indices
    """A line for each part: its number of filters, their places, and the cells under one. A part
    without filters has 0 of them, and one place that holds all its values."""
    sources: Integers
    """For each part, place and cell in turn, its row among the inputs."""
    width: int
    """The number of features, or 0 if no part has filters."""

    def encode(self, parameters: Vector, obs: Matrix) -> "Encoded":
        """The features of `obs`."""
        if not self.width:
            return Encoded(self, obs, obs)
        features = np.empty((self.width, obs.shape[1]), float32)
        _convolve(self, parameters, obs, features)
        return Encoded(self, obs, features)


@with_compiled_methods
class Encoded(NamedTuple):
    """A pass through an `Encoder`."""

    encoder: Encoder
    obs: Matrix
    features: Matrix

    def encode_backward(self, of_features: Matrix, gradient: Vector) -> None:
        """Fills in the filters' part of `gradient`. It overwrites `of_features`."""
        if self.encoder.width:
            _convolve_backward(self.encoder, self.obs, self.features, of_features, gradient)


def fused_encoder(encoder: DefaultEncoder) -> Encoder:
    """The twin of an `encoder` that has no sets."""
    parts, sources, first = [], [], 0
    for module, part in zip(encoder.parts, encoder.seen, strict=True):
        grid = module.part if isinstance(module, GridEncoder) else None
        cells = _patches(grid) if grid else np.arange(part.features())[None]
        parts.append((encoder.filters if grid else 0, *cells.shape))
        sources.append(first + cells.ravel())
        first += part.features()
    width = sum(part.features(encoder.filters) for part in encoder.seen) if encoder.filters else 0
    return Encoder(np.array(parts), np.concatenate(sources), width)


def _patches(grid: GridPart) -> Indices:
    """For each place of a filter, where the cells under it lie in the flattened grid."""
    cells = torch.arange(grid.features(), dtype=torch.float32).view(1, *grid.shape)
    patches = torch.nn.functional.unfold(planes_first(cells, grid), FILTER_SIDE)
    return patches[0].T.long().numpy()


@routine_part
def _gather(inputs: Matrix, rows: Integers, patch: Matrix) -> None:
    """Fills `patch` with the rows of `inputs` that the first of `rows` name."""
    for cell in range(len(patch)):
        row = rows[cell]
        for i in range(inputs.shape[1]):
            patch[cell, i] = inputs[row, i]


@routine
def _convolve(encoder: Encoder, parameters: Vector, inputs: Matrix, features: Matrix) -> None:
    """Fills `features`. A filter's values are those after its bias and ReLU."""
    sources, samples = encoder.sources, inputs.shape[1]
    for filters, places, cells in encoder.parts:
        if not filters:
            _gather(inputs, sources, features[:cells])
            sources, features = sources[cells:], features[cells:]
            continue
        matrix, biases = layer_at(parameters, 0, cells, filters)
        patch = np.empty((cells, samples), float32)
        for _ in range(places):
            _gather(inputs, sources, patch)
            np.dot(matrix, patch, features[:filters])
            for unit in range(filters):
                bias = biases[unit]
                for i in range(samples):
                    output = features[unit, i] + bias
                    features[unit, i] = _ZERO if output < _ZERO else output
            sources, features = sources[cells:], features[filters:]
        parameters = parameters[matrix.size + filters :]


@routine
def _convolve_backward(
    encoder: Encoder, inputs: Matrix, features: Matrix, gradients: Matrix, of_parameters: Vector
) -> None:
    """The backward pass of `_convolve`, given the features' `gradients`."""
    sources, samples = encoder.sources, inputs.shape[1]
    for filters, places, cells in encoder.parts:
        if not filters:
            sources, features, gradients = sources[cells:], features[cells:], gradients[cells:]
            continue
        size, patch = filters * (cells + 1), np.empty((cells, samples), float32)
        of_parameters[:size] = _ZERO
        of_biases = of_parameters[filters * cells :]
        for _ in range(places):
            for unit in range(filters):
                of_bias = _ZERO
                for i in range(samples):
                    gradient = gradients[unit, i] if features[unit, i] > _ZERO else _ZERO
                    gradients[unit, i] = gradient
                    of_bias += gradient
                of_biases[unit] += of_bias
            _gather(inputs, sources, patch)
            for index, value in enumerate(np.dot(gradients[:filters], patch.T).ravel()):
                of_parameters[index] += value
            sources, features, gradients = sources[cells:], features[filters:], gradients[filters:]
        of_parameters = of_parameters[size:]
