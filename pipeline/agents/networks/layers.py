"""The layers that the agents share."""

import copy
from collections.abc import Sequence
from typing import Generic, TypeVar, cast

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


class Mlp(nn.Sequential):
    """Hidden layers and a linear output. Its input begins with an encoder's features."""


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> Mlp:
    """A new `Mlp`. Its LayerNorms keep bootstrapped values from diverging at a high rate."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(inplace=True)]
        inputs = width
    return Mlp(*layers, nn.Linear(inputs, outputs))


def first_layers(*modules: nn.Module) -> list[nn.Linear]:
    """The first layer of each `Mlp` inside `modules`."""
    return [cast(nn.Linear, network[0]) for network in _mlps_in(modules)]


def last_layers(*modules: nn.Module) -> list[nn.Linear]:
    """The last layer of each `Mlp` inside `modules`."""
    return [cast(nn.Linear, network[-1]) for network in _mlps_in(modules)]


def _mlps_in(modules: Sequence[nn.Module]) -> list[Mlp]:
    return [inner for module in modules for inner in module.modules() if isinstance(inner, Mlp)]


class ByChoice(nn.Module):
    """Arranges a layer's outputs as (batch, choices, size), for a value head of that size.

    With `dueling`, the first `size` outputs belong to the state, and the rest are the choices'
    advantages (Wang et al. 2016). Each discrete element's advantages are centred on their own mean
    (Tavakoli et al. 2018). The elements share the state's value equally, so that the sum which
    `of_action` takes counts it once.
    """

    factors: Tensor
    """The weights that sum the outputs to the state's value less the mean advantages. There are
    none without `dueling`."""

    def __init__(self, choices: Sequence[int], size: int, dueling: bool) -> None:
        super().__init__()
        self._size, self._elements, self._is_dueling = size, len(choices), dueling
        self.inputs = size * (dueling + sum(choices))
        """The number of outputs that the layer before it must have."""
        counts = torch.tensor(choices)
        factors = torch.cat([torch.ones(1), -1 / counts.repeat_interleave(counts)])
        self.register_buffer("factors", factors if dueling else factors[:0], False)

    def forward(self, outputs: Tensor) -> Tensor:
        outputs = outputs.unflatten(1, (self.inputs // self._size, self._size))
        if not self._is_dueling:
            return outputs
        baseline = (outputs * self.factors[:, None]).sum(dim=1, keepdim=True)
        return outputs[:, 1:] + baseline / self._elements


def of_action(by_choice: Tensor, indices: Tensor) -> Tensor:
    """The outputs for an action, which are the sum of those for its elements' choices.

    It maps (batch, choices, size) to (batch, size). `indices` is (batch,) or (batch, elements).
    """
    count, _, size = by_choice.shape
    return by_choice.gather(1, indices.long().reshape(count, -1, 1).expand(-1, -1, size)).sum(dim=1)


class Target(nn.Module, Generic[Network]):
    """A target network: a copy that follows its original slowly, always in evaluation mode."""

    def __init__(self, online: Network, rate: float) -> None:
        """`rate` is the share of the way to `online` that each `follow` moves it."""
        super().__init__()
        self.network: Network = copy.deepcopy(online).requires_grad_(False).eval()
        self.rate = rate
        self._pairs = list(zip(self.network.parameters(), online.parameters(), strict=True))
        # Buffers are looked up each time, since moving a module to a device replaces them.
        pairs = zip(self.network.modules(), online.modules(), strict=True)
        self._buffered = [(ours, theirs) for ours, theirs in pairs if list(ours.buffers(False))]

    def forward(self, *inputs: object) -> Tensor:
        outputs: Tensor = self.network(*inputs)
        return outputs

    def train(self, mode: bool = True) -> "Target[Network]":
        """Does nothing, so that it stays in evaluation mode."""
        return self

    @torch.no_grad()
    def follow(self) -> None:
        """Moves the parameters a step towards the online ones, and copies the buffers."""
        ours, theirs = zip(*self._pairs, strict=True)
        torch._foreach_lerp_(ours, theirs, self.rate)
        for our_module, their_module in self._buffered:
            for our, their in zip(
                our_module.buffers(False), their_module.buffers(False), strict=True
            ):
                our.copy_(their)
