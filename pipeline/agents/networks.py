"""The layers that the agents share."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    """LayerNorm keeps bootstrapped values from diverging at a high learning rate."""
    layers: list[nn.Module] = []
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


def adam(parameters: Iterable[Tensor], lr: float) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=lr, fused=True)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step down the gradient of `loss`, computed for this optimizer's parameters alone."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    for parameter in parameters:
        parameter.grad = None
    loss.backward(inputs=parameters)
    optimizer.step()


class Target(nn.Module):
    """A slowly following copy of a network, which always runs in evaluation mode."""

    def __init__(self, online: nn.Module, rate: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False).eval()
        self._rate = rate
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
        torch._foreach_lerp_(ours, theirs, self._rate)
        for our_module, their_module in self._buffered:
            for our, their in zip(
                our_module.buffers(False), their_module.buffers(False), strict=True
            ):
                our.copy_(their)
