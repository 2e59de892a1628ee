"""From an `Observation` to one flat vector of features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.agent import Observation
from replayflow.pipeline.spaces.spaces import FILTER_SIDE, LARGE_IMAGE_SIDE, Part

_IMAGE_FEATURES = 256
_LARGEST_MAP_SIDE = 8


class ImageEncoder(nn.Module):
    """Convolutions over an image or a stack of them, with its channels first or last."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part = part
        layers = nn.Sequential(*_convolutions(part.planes, min(part.sides)), nn.Flatten())
        flat = layers(torch.zeros(1, part.planes, *part.sides)).shape[1]
        output = (nn.Linear(flat, _IMAGE_FEATURES), nn.LayerNorm(_IMAGE_FEATURES), nn.ReLU())
        self.layers = layers.extend(nn.Sequential(*output))

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(planes_first(images, self._part))
        return features


class GridEncoder(nn.Module):
    """One convolution (Young and Tian 2019), so that what is learned in one place holds in all."""

    def __init__(self, part: Part, filters: int) -> None:
        super().__init__()
        self._part, self.filters = part, nn.Conv2d(part.planes, filters, FILTER_SIDE)

    def forward(self, grids: Tensor) -> Tensor:
        maps: Tensor = self.filters(planes_first(grids, self._part))
        return maps.relu().movedim(1, -1).flatten(1)


def planes_first(values: Tensor, part: Part) -> Tensor:
    """A batch of `part`, as (batch, planes, height, width)."""
    height = 1 + part.height_axis
    return values.movedim((height, height + 1), (-2, -1)).reshape(-1, part.planes, *part.sides)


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
    """Images, and with `filters` grids, through convolutions; the rest flattened beside them."""

    def __init__(self, parts: Sequence[Part], filters: int) -> None:
        super().__init__()
        self.seen, self.filters = parts, filters
        self.parts = nn.ModuleList(_encoder_of(part, filters) for part in parts)

    def forward(self, obs: Observation) -> Tensor:
        features: list[Tensor] = [
            encode(values) for encode, values in zip(self.parts, obs.parts.values(), strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


def feature_columns(parts: Sequence[Part], filters: int) -> dict[str, slice]:
    """Where each part that `DefaultEncoder` only flattens lies among its features."""
    columns, start = {}, 0
    for part in parts:
        end = start + (_IMAGE_FEATURES if part.is_image else part.features(filters))
        if not (part.is_image or (filters and part.is_grid)):
            columns[part.name] = slice(start, end)
        start = end
    return columns


def _encoder_of(part: Part, filters: int) -> nn.Module:
    if part.is_image:
        return ImageEncoder(part)
    return GridEncoder(part, filters) if filters and part.is_grid else nn.Flatten()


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
