"""Turns the environment's arrays into an agent's `Observation`."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.agent import JointObservation, Observation
from replayflow.pipeline.config import Config
from replayflow.pipeline.model.normalization.standardization import Standardize
from replayflow.pipeline.spaces.spaces import Part, Spaces

_SMALL_VARIANCE = 1e-8
_SQUARED_LENGTH = 3
_LEGAL = "legal"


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
    """Casts a part to float32, and an image to values from 0 to 1."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._brightest = part.brightest if part.is_image else None

    def forward(self, values: Tensor) -> Tensor:
        return values.float() / self._brightest if self._brightest else values.float()


class Preprocessor(nn.Module):
    """Makes an `Observation` from raw parts, in two stages. `aux` parts are never read.

    The first is on the CPU, since it may need float64, which some devices lack. The second is on
    the learner's device, so that images and discrete values travel there in their compact form.
    """

    slots: Tensor | None

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__()
        seen = spaces.seen
        self.names, self._spaces, actions = [part.name for part in seen], spaces, spaces.actions
        is_joint = actions.choices and actions.vector_shape
        self.register_buffer("slots", torch.tensor(actions.slots()) if is_joint else None, False)
        self.steps = nn.ModuleList(_step_for(part, config, _spread(seen)) for part in seen)
        steps = zip(self.names, self.steps, strict=True)
        self.standardized = {name: step for name, step in steps if isinstance(step, Standardize)}

    def forward(self, raw: Mapping[str, Tensor]) -> Observation:
        return self.on_device(self.on_cpu(raw))

    def move_to(self, device: torch.device) -> None:
        """Moves the second stage."""
        self.slots = None if self.slots is None else self.slots.to(device)
        for step in self.steps:
            if not isinstance(step, Standardize):
                step.to(device)

    def on_cpu(self, raw: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The first stage: standardizes, and reads the action mask."""
        parts = {name: raw[name] for name in self.names}
        parts |= {name: step(raw[name]) for name, step in self.standardized.items()}
        parts = {k: v.float() if v.dtype == torch.float64 else v for k, v in parts.items()}
        legal = self._spaces.legal(raw, torch)
        return parts if legal is None else parts | {_LEGAL: legal}

    def on_device(self, ready: Mapping[str, Tensor]) -> Observation:
        """The second stage, which takes what the first gave."""
        parts = {}
        for name, step in zip(self.names, self.steps, strict=True):
            values = ready[name] if name in self.standardized else step(ready[name])
            parts[name] = values.unsqueeze(1) if values.ndim == 1 else values
        return self.observation(parts, ready.get(_LEGAL))

    def observation(self, parts: dict[str, Tensor], legal: Tensor | None) -> Observation:
        if self.slots is None:
            return Observation(parts, legal)
        joint = JointObservation(parts, legal)
        joint.slots = self.slots
        return joint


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
        return Standardize(part, _SMALL_VARIANCE)
    return Standardize(part, 0, spread) if _has_unit(part) else AsFloat(part)
