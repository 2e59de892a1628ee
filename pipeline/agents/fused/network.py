"""The fused twins of networks, Adam and target networks.

The parameters of one optimizer, or of one target network, are moved into one flat array. The torch
parameters become views of it, so that each side sees the other's changes without a copy.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.fused import layers as kernels
from replayflow.pipeline.agents.fused.layers import Floats, Integers
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, GridEncoder, planes_first
from replayflow.pipeline.agents.networks.layers import Target
from replayflow.pipeline.spaces.observations import FILTER_SIDE, GridPart


class Network:
    """The twin of a module that holds one `Mlp`. A backward pass belongs to its last call."""

    def __init__(self, module: nn.Module, parameters: Floats, gradient: Floats) -> None:
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        self._parameters, self._gradient = parameters, gradient
        self._widths = np.array([layer.out_features for layer in layers])
        self._first_matrix = layers[0].weight.detach().numpy()
        self._output_size = layers[-1].out_features
        self._inputs = self._tape = np.empty((0, 0), np.float32)

    def __call__(self, inputs: Floats) -> Floats:
        """Maps (features, batch) to (outputs, batch)."""
        samples = inputs.shape[1]
        if samples != self._tape.shape[1]:
            self._tape = _aligned(int((1 + 2 * self._widths[:-1]).sum()), samples)
        self._inputs, outputs = inputs, np.empty((self._output_size, samples), np.float32)
        kernels.forward(self._parameters, self._widths, inputs, self._tape, outputs)
        return outputs

    def backward(self, of_outputs: Floats) -> None:
        """Fills in the gradient of its parameters, given that of its outputs."""
        self._backward(of_outputs, True)

    def input_gradient(self, of_outputs: Floats, count: int) -> Floats:
        """The gradient of its last `count` inputs, given that of its outputs."""
        return np.asarray(self._first_matrix[:, -count:].T @ self._backward(of_outputs, False))

    def _backward(self, of_outputs: Floats, with_matrices: bool) -> Floats:
        return kernels.backward(
            self._parameters,
            self._widths,
            self._inputs,
            self._tape,
            of_outputs,
            self._gradient,
            with_matrices,
        )


class _Encoder:
    """The twin of a `DefaultEncoder` that has filters. A backward pass belongs to its last call."""

    def __init__(self, encoder: DefaultEncoder, parameters: Floats, gradient: Floats) -> None:
        self._parameters, self._gradient = parameters, gradient
        # Where each part lies among the inputs, among the features, and among the parameters.
        sources = _end_to_end([part.features() for part in encoder.seen])
        targets = _end_to_end([part.features(encoder.filters) for part in encoder.seen])
        owned = _end_to_end([sum(map(torch.numel, one.parameters())) for one in encoder.parts])
        self._flat: list[tuple[slice, slice]] = []
        self._grids: list[tuple[Integers, slice, slice, slice]] = []
        for module, source, target, own in zip(encoder.parts, sources, targets, owned, strict=True):
            if isinstance(module, GridEncoder):
                self._grids.append((_patches(module.part), source, target, own))
            else:
                self._flat.append((source, target))

    def __call__(self, inputs: Floats, features: Floats) -> None:
        """Fills `features`."""
        self._inputs, self._features = inputs, features
        for source, target in self._flat:
            features[target] = inputs[source]
        for patches, source, target, own in self._grids:
            kernels.convolve(self._parameters[own], patches, inputs[source], features[target])

    def backward(self, of_features: Floats) -> None:
        """Fills in the gradient of its parameters, given that of the features."""
        for patches, source, target, own in self._grids:
            grids, maps = self._inputs[source], self._features[target]
            kernels.convolve_backward(
                patches, grids, maps, of_features[target], self._gradient[own]
            )


class _FilteredNetwork(Network):
    """The twin of a module in which an encoder with filters comes before the `Mlp`."""

    def __init__(
        self, module: nn.Module, encoder: DefaultEncoder, parameters: Floats, gradient: Floats
    ) -> None:
        size = sum(map(torch.numel, encoder.parameters()))
        super().__init__(module, parameters[size:], gradient[size:])
        self._encoder = _Encoder(encoder, parameters[:size], gradient[:size])

    def __call__(self, inputs: Floats) -> Floats:
        features = self._inputs
        if inputs.shape[1] != features.shape[1]:
            features = _aligned(self._first_matrix.shape[1], inputs.shape[1])
        self._encoder(inputs, features)
        return super().__call__(features)

    def backward(self, of_outputs: Floats) -> None:
        self._encoder.backward(self._first_matrix.T @ self._backward(of_outputs, True))


class _FlatParameters:
    """Some torch parameters, end to end in `values`, with room for their `gradient`."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        self.values = _flatten(self._parameters)
        self.gradient = np.zeros(len(self.values), np.float32)

    def network(self, module: nn.Module) -> Network:
        """The twin of `module`, whose parameters must lie together among these."""
        own = list(module.parameters())
        before = self._parameters[: list(map(id, self._parameters)).index(id(own[0]))]
        start, size = (sum(tensor.numel() for tensor in some) for some in (before, own))
        views = self.values[start:][:size], self.gradient[start:][:size]
        for inner in module.modules():
            if isinstance(inner, DefaultEncoder) and inner.filters:
                return _FilteredNetwork(module, inner, *views)
        return Network(module, *views)


class TrainedParameters(_FlatParameters):
    """The parameters of one `Adam`, whose state this shares, so that checkpoints have it."""

    def __init__(self, optimizer: Adam) -> None:
        super().__init__(optimizer.parameters)
        self._optimizer = optimizer

    def descend(self) -> None:
        """Takes one step down `gradient`."""
        means, squares, steps = self._state
        self._optimizer.steps += 1
        kernels.adam(self.values, self.gradient, means, squares, steps, self._optimizer.lr)

    @cached_property
    def _state(self) -> list[Floats]:
        states = list(map(self._optimizer.state_of, range(len(self._parameters))))
        keys = ("exp_avg", "exp_avg_sq", "step")
        return [_flatten([state[key] for state in states]) for key in keys]


class TargetParameters(_FlatParameters):
    """The parameters of a target network."""

    def __init__(self, target: Target[Any], online: TrainedParameters) -> None:
        super().__init__(target.parameters())
        self._online, self._rate = online.values, target.rate

    def follow(self) -> None:
        """Moves them a step towards the online parameters."""
        kernels.follow(self.values, self._online, self._rate)


def _end_to_end(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _patches(grid: GridPart) -> Integers:
    """For each place of a filter, where the cells under it lie in the flattened grid."""
    cells = torch.arange(grid.features(), dtype=torch.float32).view(1, *grid.shape)
    patches = torch.nn.functional.unfold(planes_first(cells, grid), FILTER_SIDE)
    return patches[0].T.long().contiguous().numpy()


def _aligned(rows: int, samples: int) -> Floats:
    """An empty array that is aligned to the cache's lines, as torch's are and numpy's are not."""
    return torch.empty(rows, samples, dtype=torch.float32).numpy()


def _flatten(tensors: Sequence[Tensor]) -> Floats:
    """Moves the tensors' values into one array, and returns it.

    Each tensor gets a torch storage of its own over its part of the array, which exports need.
    """
    flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()
    ends = np.cumsum([tensor.numel() for tensor in tensors])
    for tensor, values in zip(tensors, np.split(flat, ends[:-1]), strict=True):
        tensor.data = torch.from_numpy(values).view(tensor.shape)
    return flat
