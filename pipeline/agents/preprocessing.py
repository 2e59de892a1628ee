"""Between the environment's arrays and the agent's tensors, in both directions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.agents.agent import JointObservation, Observation
from pipeline.config import Config
from pipeline.envs.spaces import Part, Spaces

_CLIP_DEVIATIONS = 10.0
_SMALL_VARIANCE = 1e-8
_SQUARED_LENGTH = 3


class Standardize(nn.Module):
    """Running mean and variance, merged batch by batch (Chan et al. 1979)."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...], least_variance: float, spread: float = 1) -> None:
        """`spread` is the standard deviation that each element is given."""
        super().__init__()
        self._least_variance, self._spread = least_variance, spread
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, values: Tensor) -> Tensor:
        scaled: Tensor = self.scaled(values.float(), self.mean, self.variance)
        return scaled

    def scaled(self, values: Any, mean: Any, variance: Any) -> Any:
        """For numpy's arrays as for torch's. An element that has never varied gives 0."""
        variance = variance + self._least_variance
        deviations = (values - mean) / (variance + (variance == 0)) ** 0.5
        return deviations.clip(-_CLIP_DEVIATIONS, _CLIP_DEVIATIONS) * (variance != 0) * self._spread

    def observe(self, values: Tensor) -> None:
        variance, mean = torch.var_mean(values.float(), dim=0, correction=0)
        self.count += len(values)
        share, shift = len(values) / self.count, mean - self.mean
        # Not as a difference from the old variance, in which a tiny first one would be lost.
        self.variance.mul_(1 - share).add_(share * (variance + (1 - share) * shift.square()))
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

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__()
        seen = spaces.seen
        self.names, self._spaces, actions = [part.name for part in seen], spaces, spaces.actions
        is_joint = actions.choices and actions.vector_shape
        self.register_buffer("slots", torch.tensor(actions.slots()) if is_joint else None, False)
        self.steps = nn.ModuleList(_step_for(part, config, _spread(seen)) for part in seen)

    def forward(self, raw: Mapping[str, Tensor]) -> Observation:
        parts = {}
        for name, step in zip(self.names, self.steps, strict=True):
            values = step(raw[name])
            parts[name] = values.unsqueeze(1) if values.ndim == 1 else values
        return self.observation(parts, self._spaces.legal(raw, torch))

    def observation(self, parts: dict[str, Tensor], legal: Tensor | None) -> Observation:
        if self.slots is None:
            return Observation(parts, legal)
        joint = JointObservation(parts, legal)
        joint.slots = self.slots
        return joint

    def observe(self, raw: Mapping[str, Tensor]) -> None:
        for name, step in zip(self.names, self.steps, strict=True):
            if isinstance(step, Standardize):
                step.observe(raw[name])


def _spread(parts: Sequence[Part]) -> float:
    """Keeps many inputs from drowning out the action, beside which they enter a critic."""
    count = sum(math.prod(part.shape) for part in parts if _has_unit(part))
    return min(1, math.sqrt(_SQUARED_LENGTH / max(count, 1)))


def _has_unit(part: Part) -> bool:
    """A truth value has none, and standardizing a rare one would make it huge."""
    return part.kind == "box" and not part.is_image and part.dtype != "bool"


def _step_for(part: Part, config: Config, spread: float) -> nn.Module:
    if part.kind == "discrete":
        return OneHot(part)
    if not config.env.normalize_obs or part.kind != "box" or part.is_image:
        return AsFloat(part)
    if not config.agent.unit_free:
        return Standardize(part.shape, _SMALL_VARIANCE)
    return Standardize(part.shape, 0, spread) if _has_unit(part) else AsFloat(part)
