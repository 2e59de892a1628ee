"""Several small networks that are fitted side by side, each to its own resample of the episodes."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import silu

from replayflow.pipeline.agents.adam import Adam

_HIDDEN = (64, 64)
_BATCH_ROWS, _LR = 128, 6e-3


class Ensemble:
    """Maps (members, rows, inputs) to (members, rows, outputs), by a linear map plus two layers."""

    def __init__(self, members: int, inputs: int, outputs: int, rng: torch.Generator) -> None:
        self._members, self._rng = members, rng
        self._layers = [
            (torch.randn(members, n, m, generator=rng) / n**0.5, torch.zeros(members, 1, m))
            for n, m in pairwise((inputs, *_HIDDEN, outputs))
        ]
        self._layers[-1][0].mul_(0.1)
        self._linear = torch.zeros(members, inputs, outputs)

    def __call__(self, inputs: Tensor) -> Tensor:
        *hidden, last = self._layers
        values = inputs
        for weight, bias in hidden:
            values = silu(bias.baddbmm(values, weight))
        return last[1].baddbmm(values, last[0]).baddbmm(inputs, self._linear)

    def each(self, inputs: Tensor) -> Tensor:
        """Every member's outputs for the same (rows, inputs)."""
        blocks = (block.expand(self._members, -1, -1) for block in inputs.split(4096))
        return torch.cat(list(map(self, blocks)), dim=1)

    @torch.enable_grad()
    def fit(
        self,
        inputs: Tensor,
        weights: Tensor,
        loss: Callable[[Tensor, Tensor], Tensor],
        updates: int,
    ) -> None:
        """Lowers `loss(outputs, rows)`. Each member draws its rows by its own row of `weights`."""
        parameters = [self._linear, *(tensor for layer in self._layers for tensor in layer)]
        optimizer = Adam((one.requires_grad_() for one in parameters), _LR)
        drawn = weights.multinomial(updates * _BATCH_ROWS, replacement=True, generator=self._rng)
        for done, rows in enumerate(drawn.split(_BATCH_ROWS, dim=1)):
            optimizer.param_groups[0]["lr"] = _LR * (1 - done / updates)
            optimizer.descend(loss(self(inputs[rows]), rows))
        for one in parameters:
            one.requires_grad_(False)
