"""The layers that the agents share."""

import copy
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn


class Mlp(nn.Sequential):
    """Hidden layers and a linear output. Its input begins with an encoder's features."""

    @property
    def first(self) -> nn.Linear:
        return cast(nn.Linear, self[0])

    @property
    def last(self) -> nn.Linear:
        return cast(nn.Linear, self[-1])


def mlps_in(*modules: nn.Module) -> list[Mlp]:
    return [inner for module in modules for inner in module.modules() if isinstance(inner, Mlp)]


@torch.no_grad()
def rescale_outputs(factor: float, *modules: nn.Module) -> None:
    """Multiplies what each `Mlp` in `modules` gives by `factor` (van Hasselt et al. 2016)."""
    for network in mlps_in(*modules):
        network.last.weight.mul_(factor)
        network.last.bias.mul_(factor)


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> Mlp:
    """LayerNorm keeps bootstrapped values from diverging at a high learning rate."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU(inplace=True)]
        inputs = width
    return Mlp(*layers, nn.Linear(inputs, outputs))


class Dueling(nn.Module):
    """Reads the first output as the state's value and the rest as advantages (Wang et al. 2016).

    Each discrete element has its own (Tavakoli et al. 2018), and an action's value is the sum of
    what this gives for its picks.
    """

    factors: Tensor

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        sizes, self._elements = torch.tensor(choices), len(choices)
        factors = torch.cat([torch.ones(1), -1 / sizes.repeat_interleave(sizes)])
        self.register_buffer("factors", factors, False)

    def forward(self, outputs: Tensor) -> Tensor:
        baseline = (outputs * self.factors).sum(dim=1, keepdim=True)
        return outputs[:, 1:] + baseline / self._elements


def value_of(values: Tensor, picks: Tensor) -> Tensor:
    """An action's value, from one value for each choice."""
    return values.gather(1, picks.long().reshape(len(values), -1)).sum(dim=1)


class Target(nn.Module):
    """A slowly following copy of a network, which always runs in evaluation mode."""

    def __init__(self, online: nn.Module, rate: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False).eval()
        self.rate = rate
        self._pairs = list(zip(self.network.parameters(), online.parameters(), strict=True))
        # Buffers are looked up each time, since moving a module to a device replaces them.
        pairs = zip(self.network.modules(), online.modules(), strict=True)
        self._buffered = [(ours, theirs) for ours, theirs in pairs if list(ours.buffers(False))]

    def forward(self, *inputs: object) -> Tensor:
        outputs: Tensor = self.network(*inputs)
        return outputs

    def train(self, mode: bool = True) -> "Target":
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
