"""From an `Observation` to one flat vector of features."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.agents.agent import Observation
from pipeline.envs.images import plane_axis
from pipeline.envs.spaces import LARGE_IMAGE_SIDE, Part

_IMAGE_FEATURES = 256
_LARGEST_MAP_SIDE = 8


class ImageEncoder(nn.Module):
    """Convolutions over an image or a stack of them, with its channels first or last."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._height_axis, (height, width) = 1 + plane_axis(part.shape), part.sides
        self._shape = (math.prod(part.shape) // (height * width), height, width)
        layers = nn.Sequential(*_convolutions(self._shape[0], min(height, width)), nn.Flatten())
        flat = layers(torch.zeros(1, *self._shape)).shape[1]
        output = (nn.Linear(flat, _IMAGE_FEATURES), nn.LayerNorm(_IMAGE_FEATURES), nn.ReLU())
        self.layers = layers.extend(nn.Sequential(*output))

    def forward(self, images: Tensor) -> Tensor:
        images = images.movedim((self._height_axis, self._height_axis + 1), (-2, -1))
        features: Tensor = self.layers(images.reshape(-1, *self._shape))
        return features


def _convolutions(channels: int, side: int) -> list[nn.Module]:
    """The layers of Mnih et al. 2015 for a large image; a few strided ones for a small one."""
    plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)] if side >= LARGE_IMAGE_SIDE else []
    if plan:
        side //= 12
    while not plan or side > _LARGEST_MAP_SIDE:
        plan.append((min(16 << len(plan), 64), 4, 2, 1))
        side //= 2
    layers: list[nn.Module] = []
    for width, kernel, stride, padding in plan:
        layers += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU()]
        channels = width
    return layers


class DefaultEncoder(nn.Module):
    """Images through convolutions, everything else flattened, all side by side."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(ImageEncoder(p) if p.is_image else nn.Flatten() for p in parts)

    def forward(self, obs: Observation) -> Tensor:
        features: list[Tensor] = [
            encode(values) for encode, values in zip(self.parts, obs.parts.values(), strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


class UserEncoder(nn.Module):
    """Gives the user's module one tensor, or for a Dict or Tuple space a dict of them by key."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, obs: Observation) -> Tensor:
        features: Tensor = self.module(by_key(obs.parts))
        return features


def by_key(parts: dict[str, Any]) -> Any:
    return parts["obs"] if "obs" in parts else {k.removeprefix("obs."): v for k, v in parts.items()}
