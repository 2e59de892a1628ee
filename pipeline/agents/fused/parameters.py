"""The fused twins of Adam and of target networks.

The parameters of one optimizer, or of one target network, are moved into one flat array. The torch
parameters become views of it, so that each side sees the other's changes without a copy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import BETAS, EPSILON, Adam
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, routine
from replayflow.pipeline.agents.fused.network import Network
from replayflow.pipeline.agents.fused.team import portion_of
from replayflow.pipeline.agents.networks.layers import Mlp, Target

# Adam's moments are set to 0 below this. Those of an unused unit would decay into denormal numbers,
# which some processors are very slow at.
_NEGLIGIBLE, _ZERO = float32(1e-30), float32(0)


class Parameters(NamedTuple):
    """One optimizer's parameters, and the arrays that have a value for each of them."""

    values: Vector
    gradients: Matrix
    """A row for each portion of a batch. The batch's gradient is their sum."""
    means: Vector
    squares: Vector
    target: Vector
    """The parameters of their target network. It is empty if they have none."""
    target_rate: float


class Progress(NamedTuple):
    """Where an optimizer stands at the beginning of a stack of updates."""

    lr: float
    steps: int


@routine
def descend(parameters: Parameters, portion: int, portions: int, lr: float, step: int) -> None:
    """Takes Adam's step number `step`, for one portion of the parameters."""
    own = portion_of(len(parameters.values), portion, portions)
    values, means, squares = parameters.values[own], parameters.means[own], parameters.squares[own]
    gradient = parameters.gradients[portion][own]
    for offset in range(1, portions):
        other = parameters.gradients[(portion + offset) % portions][own]
        for i in range(len(gradient)):
            gradient[i] += other[i]
    size = float32(lr / (1 - BETAS[0] ** float(step)))
    unbias = float32((1 - BETAS[1] ** float(step)) ** -0.5)
    for i in range(len(values)):
        mean = means[i] + float32(1 - BETAS[0]) * (gradient[i] - means[i])
        square = float32(BETAS[1]) * squares[i] + float32(1 - BETAS[1]) * gradient[i] * gradient[i]
        means[i] = _ZERO if abs(mean) < _NEGLIGIBLE else mean
        squares[i] = _ZERO if square < _NEGLIGIBLE else square
        values[i] -= size * mean / (np.sqrt(square) * unbias + float32(EPSILON))


@routine
def follow(parameters: Parameters, portion: int, portions: int) -> None:
    """Moves one portion of the target network a step towards the online one."""
    own = portion_of(len(parameters.target), portion, portions)
    rate = float32(parameters.target_rate)
    target, online = parameters.target[own], parameters.values[own]
    for i in range(len(target)):
        target[i] += rate * (online[i] - target[i])


class FusedAdam:
    """The twin of an `Adam`, whose state this shares, so that checkpoints have it."""

    def __init__(self, optimizer: Adam, target: Target[Any] | None, portions: int) -> None:
        """`target` follows all that `optimizer` trains. A batch has up to `portions` portions."""
        self._optimizer, tensors = optimizer, optimizer.parameters
        values = _flatten(tensors)
        # These take memory only once they are written, which only a learner does.
        means, squares = np.zeros((2, len(values)), float32)
        gradients = np.zeros((portions, len(values)), float32)
        self._steps = np.zeros(len(tensors), float32)
        optimizer.keep_state_in(
            torch.from_numpy(self._steps).unbind(), _views(means, tensors), _views(squares, tensors)
        )
        followers = _flatten(list(target.parameters())) if target else values[:0]
        rate = target.rate if target else 0.0
        self.parameters = Parameters(values, gradients, means, squares, followers, rate)

    def network(self, module: nn.Module) -> Network:
        """The twin of the one `Mlp` in `module`."""
        (mlp,) = (inner for inner in module.modules() if isinstance(inner, Mlp))
        return self.layers(mlp)

    def layers(self, mlp: nn.Sequential) -> Network:
        """The twin of layers that are laid out as an `Mlp`'s are."""
        own, tensors = list(mlp.parameters()), self._optimizer.parameters
        before = tensors[: list(map(id, tensors)).index(id(own[0]))]
        start, size = (sum(map(torch.numel, some)) for some in (before, own))
        widths = np.array([layer.out_features for layer in mlp if isinstance(layer, nn.Linear)])
        tape_rows = int((1 + 2 * widths[:-1]).sum())
        return Network(self.parameters.values[start:][:size], start, widths, tape_rows)

    def target_of(self, online: Network) -> Network:
        """The twin of the target network that follows `online`."""
        return online.within(self.parameters.target)

    def advance(self, steps: int) -> Progress:
        """Counts `steps` that are about to be taken, and returns where it stood before them."""
        before = Progress(self._optimizer.lr, self._optimizer.steps)
        self._optimizer.steps += steps
        self._steps[:] = self._optimizer.steps
        return before


def _flatten(tensors: Sequence[Tensor]) -> Vector:
    """Moves the tensors' values into one array, and returns it."""
    flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()
    for tensor, view in zip(tensors, _views(flat, tensors), strict=True):
        tensor.data = view
    return flat


def _views(flat: Vector, like: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of these shapes that lie end to end in `flat`.

    Each gets a torch storage of its own over its part of the array, which exports need.
    """
    parts = np.split(flat, np.cumsum(list(map(torch.numel, like)))[:-1])
    return [torch.from_numpy(part).view(one.shape) for part, one in zip(parts, like, strict=True)]
