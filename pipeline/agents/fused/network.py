"""Networks, Adam and targets over flat buffers, of which the torch parameters become views."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.agents.adam import Adam
from pipeline.agents.encoders import GridEncoder, planes_first
from pipeline.agents.fused import kernels
from pipeline.agents.fused.kernels import Floats
from pipeline.agents.networks import Target
from pipeline.envs.spaces import FILTER_SIDE


class Network:
    """The twin of a module that holds one `mlp`. A backward pass follows its last call."""

    def __init__(self, module: nn.Module, parameters: Floats, gradient: Floats) -> None:
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        self._parameters, self._gradient = parameters, gradient
        self._widths = np.array([layer.out_features for layer in layers])
        self._first_matrix = layers[0].weight.detach().numpy()
        self._output_size = layers[-1].out_features
        self._inputs = self._tape = np.empty((0, 0), np.float32)

    def __call__(self, inputs: Floats) -> Floats:
        samples = inputs.shape[1]
        if samples != self._tape.shape[1]:
            self._tape = _aligned(int((1 + 2 * self._widths[:-1]).sum()), samples)
        self._inputs, outputs = inputs, np.empty((self._output_size, samples), np.float32)
        kernels.forward(self._parameters, self._widths, inputs, self._tape, outputs)
        return outputs

    def backward(self, slopes: Floats) -> None:
        """Fills the gradient, given a loss's slope at each output."""
        self._backward(slopes, True)

    def input_slopes(self, slopes: Floats, count: int) -> Floats:
        """The loss's slopes at the last `count` inputs."""
        return np.asarray(self._first_matrix[:, -count:].T @ self._backward(slopes, False))

    def _backward(self, slopes: Floats, whole: bool) -> Floats:
        return kernels.backward(
            self._parameters, self._widths, self._inputs, self._tape, slopes, self._gradient, whole
        )


class GridNetwork(Network):
    """The twin of a module in which a `GridEncoder` comes before the `mlp`."""

    def __init__(
        self, module: nn.Module, encoder: GridEncoder, parameters: Floats, gradient: Floats
    ) -> None:
        size, part = sum(tensor.numel() for tensor in encoder.parameters()), encoder.part
        super().__init__(module, parameters[size:], gradient[size:])
        self._filters, self._of_filters = parameters[:size], gradient[:size]
        rows = torch.arange(math.prod(part.shape), dtype=torch.float32).view(1, *part.shape)
        patches = nn.functional.unfold(planes_first(rows, part), FILTER_SIDE)
        self._patches = patches[0].T.long().contiguous().numpy()
        self._grids = self._inputs

    def __call__(self, inputs: Floats) -> Floats:
        self._grids, maps = inputs, self._inputs
        if inputs.shape[1] != maps.shape[1]:
            maps = _aligned(self._first_matrix.shape[1], inputs.shape[1])
        kernels.convolve(self._filters, self._patches, inputs, maps)
        return super().__call__(maps)

    def backward(self, slopes: Floats) -> None:
        of_maps = self._first_matrix.T @ self._backward(slopes, True)
        kernels.convolve_backward(
            self._patches, self._grids, self._inputs, of_maps, self._of_filters
        )


class _Buffer:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        self.values = _flatten(self._parameters)
        self.gradient = np.zeros(len(self.values), np.float32)

    def network(self, module: nn.Module) -> Network:
        """`module`'s parameters are a stretch of this buffer's."""
        own = list(module.parameters())
        before = self._parameters[: list(map(id, self._parameters)).index(id(own[0]))]
        start, size = (sum(tensor.numel() for tensor in some) for some in (before, own))
        stretches = self.values[start:][:size], self.gradient[start:][:size]
        grid = next((one for one in module.modules() if isinstance(one, GridEncoder)), None)
        return (
            Network(module, *stretches) if grid is None else GridNetwork(module, grid, *stretches)
        )


class Learned(_Buffer):
    """The parameters of one optimizer, whose state stays in the torch one."""

    def __init__(self, optimizer: Adam) -> None:
        super().__init__(optimizer.parameters)
        self._optimizer = optimizer

    def descend(self) -> None:
        means, squares, steps = self._state
        self._optimizer.steps += 1
        kernels.adam(self.values, self.gradient, means, squares, steps, self._optimizer.lr)

    @cached_property
    def _state(self) -> list[Floats]:
        states = list(map(self._optimizer.state_of, range(len(self._parameters))))
        keys = ("exp_avg", "exp_avg_sq", "step")
        return [_flatten([state[key] for state in states]) for key in keys]


class Follower(_Buffer):
    """The parameters of a target network."""

    def __init__(self, target: Target, online: Learned) -> None:
        super().__init__(target.parameters())
        self._online, self._rate = online.values, target.rate

    def follow(self) -> None:
        kernels.follow(self.values, self._online, self._rate)


def _aligned(rows: int, samples: int) -> Floats:
    """Unlike numpy, torch aligns an array to the cache's lines."""
    return torch.empty(rows, samples, dtype=torch.float32).numpy()


def _flatten(tensors: Sequence[Tensor]) -> Floats:
    """Moves the tensors' values into one array. Each keeps a storage of its own, for exports."""
    flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()
    ends = np.cumsum([tensor.numel() for tensor in tensors])
    for tensor, values in zip(tensors, np.split(flat, ends[:-1]), strict=True):
        tensor.data = torch.from_numpy(values).view(tensor.shape)
    return flat
