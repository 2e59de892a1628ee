"""Between the environment's arrays and the agent's tensors, in both directions."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pipeline.agents.agent import JointObservation, Observation
from pipeline.envs.spaces import Part, Spaces

_CLIP_DEVIATIONS = 10.0
_LARGEST_TYPICAL_REWARD = 5.0


class Standardize(nn.Module):
    """Running mean and variance, merged batch by batch (Chan et al. 1979)."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values.float() - self.mean) * torch.rsqrt(self.variance + 1e-8)
        return scaled.clamp(-_CLIP_DEVIATIONS, _CLIP_DEVIATIONS)

    def observe(self, values: Tensor) -> None:
        variance, mean = torch.var_mean(values.float(), dim=0, correction=0)
        self.count += len(values)
        share, shift = len(values) / self.count, mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift


class OneHot(nn.Module):
    """The one-hot codes of a Discrete's or MultiDiscrete's elements, side by side."""

    element: Tensor
    value: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        ranges = [torch.arange(a, a + n) for a, n in zip(part.starts, part.sizes, strict=True)]
        self.register_buffer("element", torch.repeat_interleave(torch.tensor(part.sizes)), False)
        self.register_buffer("value", torch.cat(ranges), False)

    def forward(self, values: Tensor) -> Tensor:
        return (values.long().unsqueeze(-1).flatten(1)[:, self.element] == self.value).float()


class AsFloat(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self._brightest = part.brightest if part.is_image else None

    def forward(self, values: Tensor) -> Tensor:
        return values.float() / self._brightest if self._brightest else values.float()


class Preprocessor(nn.Module):
    """Makes an `Observation` from raw parts. `aux` parts are never read."""

    slots: Tensor | None

    def __init__(self, spaces: Spaces, normalize: bool) -> None:
        super().__init__()
        seen = [part for part in spaces.parts if not part.aux]
        self.names, self._spaces, actions = [part.name for part in seen], spaces, spaces.actions
        is_joint = actions.choices and actions.vector_shape
        self.register_buffer("slots", torch.tensor(actions.slots()) if is_joint else None, False)
        self.steps = nn.ModuleList(_step_for(part, normalize) for part in seen)

    def forward(self, raw: Mapping[str, Tensor]) -> Observation:
        parts = {}
        for name, step in zip(self.names, self.steps, strict=True):
            values = step(raw[name])
            parts[name] = values.unsqueeze(1) if values.ndim == 1 else values
        legal = self._spaces.legal(raw, torch)
        if self.slots is None:
            return Observation(parts, legal)
        joint = JointObservation(parts, legal)
        joint.slots = self.slots
        return joint

    def observe(self, raw: Mapping[str, Tensor]) -> None:
        for name, step in zip(self.names, self.steps, strict=True):
            if isinstance(step, Standardize):
                step.observe(raw[name])


def _step_for(part: Part, normalize: bool) -> nn.Module:
    if part.kind == "discrete":
        return OneHot(part)
    if normalize and part.kind == "box" and not part.is_image:
        return Standardize(part.shape)
    return AsFloat(part)


class RewardUnit(nn.Module):
    """What the built-in agents count rewards in. Adam moves a value by about as much in each
    update whatever its size, so large values would take very many.

    It is fixed before the first update. It is never below 1: small rewards may only be the costs on
    the way to a large one that has not been seen yet.
    """

    size: Tensor
    settled: Tensor

    def __init__(self, wanted: bool) -> None:
        super().__init__()
        self.register_buffer("size", torch.tensor(1.0))
        self.register_buffer("settled", torch.tensor(not wanted))

    def settle(self, rewards: Tensor) -> None:
        """`rewards` must not be drawn by priority, or rare large ones would pass for typical."""
        self.size.copy_((rewards.abs().median() / _LARGEST_TYPICAL_REWARD).clamp(min=1))
        self.settled.fill_(True)
