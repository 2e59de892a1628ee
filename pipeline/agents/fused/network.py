"""Networks, Adam and targets over flat buffers, of which the torch parameters become views."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.fused import kernels
from replayflow.pipeline.agents.fused.encoder import FusedEncoder
from replayflow.pipeline.agents.fused.kernels import Floats
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder
from replayflow.pipeline.agents.networks.layers import Target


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


class FilteredNetwork(Network):
    """The twin of a module in which an encoder with filters comes before the `mlp`."""

    def __init__(
        self, module: nn.Module, encoder: DefaultEncoder, parameters: Floats, gradient: Floats
    ) -> None:
        size = sum(map(torch.numel, encoder.parameters()))
        super().__init__(module, parameters[size:], gradient[size:])
        self._encoder = FusedEncoder(encoder, parameters[:size], gradient[:size])

    def __call__(self, inputs: Floats) -> Floats:
        features = self._inputs
        if inputs.shape[1] != features.shape[1]:
            features = _aligned(self._first_matrix.shape[1], inputs.shape[1])
        self._encoder(inputs, features)
        return super().__call__(features)

    def backward(self, slopes: Floats) -> None:
        self._encoder.backward(self._first_matrix.T @ self._backward(slopes, True))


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
        for inner in module.modules():
            if isinstance(inner, DefaultEncoder) and inner.filters:
                return FilteredNetwork(module, inner, *stretches)
        return Network(module, *stretches)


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


class TargetParameters(_Buffer):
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
