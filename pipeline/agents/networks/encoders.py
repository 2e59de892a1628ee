"""How each kind of observation enters a network, and the encoders that make features of them.

A part goes through two modules. Its preprocessor has no parameters, and gives the float32 tensor
that an `Observation` holds, which a user's own encoder gets too. Its encoder is learned, and gives
flat features. `preprocessor_for` and `encoder_for` choose the two by the part's class.
"""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.transitions import Observation
from replayflow.pipeline.spaces.observations import (
    FILTER_SIDE,
    IMAGE_FEATURES,
    LARGE_IMAGE_SIDE,
    CategoricalPart,
    GridPart,
    ImagePart,
    Part,
    PlanarPart,
)

_LARGEST_MAP_SIDE = 8


@singledispatch
def preprocessor_for(part: Part) -> nn.Module:
    """The module that makes float32 of a batch of the part's raw values.

    A part that is standardized goes through the standardization in place of this.
    """
    return AsFloat()


@singledispatch
def encoder_for(part: Part, filters: int) -> nn.Module:
    """A new module from a preprocessed batch of the part to (batch, part.features(filters))."""
    return nn.Flatten()


class AsFloat(nn.Module):
    """Casts values to float32."""

    def forward(self, values: Tensor) -> Tensor:
        return values.float()


@preprocessor_for.register(CategoricalPart)
class OneHot(nn.Module):
    """Gives the one-hot codes of a Discrete's or MultiDiscrete's elements, side by side."""

    element: Tensor
    value: Tensor
    """Column `i` of the result is 1 where element `element[i]` has the value `value[i]`."""

    def __init__(self, part: CategoricalPart) -> None:
        super().__init__()
        ranges = [torch.arange(a, a + n) for a, n in zip(part.starts, part.sizes, strict=True)]
        self.register_buffer("element", torch.repeat_interleave(torch.tensor(part.sizes)), False)
        self.register_buffer("value", torch.cat(ranges), False)

    def forward(self, values: Tensor) -> Tensor:
        return (values.long().unsqueeze(-1).flatten(1)[:, self.element] == self.value).float()


@preprocessor_for.register(ImagePart)
class ScalePixels(nn.Module):
    """Scales an image's pixels to values from 0 to 1."""

    def __init__(self, part: ImagePart) -> None:
        super().__init__()
        self._brightest = part.brightest

    def forward(self, values: Tensor) -> Tensor:
        return values.float() / self._brightest


class ImageEncoder(nn.Module):
    """Convolutions over an image or a stack of them, with its channels first or last."""

    def __init__(self, part: ImagePart) -> None:
        super().__init__()
        self._part = part
        layers = nn.Sequential(*_convolutions(part.planes, min(part.sides)), nn.Flatten())
        flat = layers(torch.zeros(1, part.planes, *part.sides)).shape[1]
        output = (nn.Linear(flat, IMAGE_FEATURES), nn.LayerNorm(IMAGE_FEATURES), nn.ReLU())
        self.layers = layers.extend(nn.Sequential(*output))

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(planes_first(images, self._part))
        return features


@encoder_for.register
def _image_encoder(part: ImagePart, filters: int) -> nn.Module:
    return ImageEncoder(part)


class GridEncoder(nn.Module):
    """One convolution over a grid (Young and Tian 2019).

    What its filters learn in one place of the grid then holds in every other.
    """

    def __init__(self, part: GridPart, filters: int) -> None:
        super().__init__()
        self.part, self.filters = part, nn.Conv2d(part.planes, filters, FILTER_SIDE)

    def forward(self, grids: Tensor) -> Tensor:
        maps: Tensor = self.filters(planes_first(grids, self.part))
        return maps.relu().movedim(1, -1).flatten(1)


@encoder_for.register
def _grid_encoder(part: GridPart, filters: int) -> nn.Module:
    return GridEncoder(part, filters) if filters else nn.Flatten()


def planes_first(values: Tensor, part: PlanarPart) -> Tensor:
    """Rearranges a batch of `part` as (batch, planes, height, width)."""
    height = 1 + part.height_axis
    return values.movedim((height, height + 1), (-2, -1)).reshape(-1, part.planes, *part.sides)


def _convolutions(channels: int, side: int) -> list[nn.Module]:
    """The layers of Mnih et al. 2015 for a large image, and a few strided ones for a small one."""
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
    """Puts each part through its own encoder, and their features side by side."""

    def __init__(self, parts: Sequence[Part], filters: int) -> None:
        super().__init__()
        self.seen, self.filters = parts, filters
        self.parts = nn.ModuleList(encoder_for(part, filters) for part in parts)

    def forward(self, obs: Observation) -> Tensor:
        features: list[Tensor] = [
            encode(values) for encode, values in zip(self.parts, obs.parts.values(), strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def flattened_columns(self) -> dict[str, slice]:
        """Where each part that it only flattens lies among its features, by the part's name."""
        columns, start = {}, 0
        for part, encoder in zip(self.seen, self.parts, strict=True):
            end = start + part.features(self.filters)
            if isinstance(encoder, nn.Flatten):
                columns[part.name] = slice(start, end)
            start = end
        return columns


class UserEncoder(nn.Module):
    """Calls the module that `agent.network` names, with the parts as `by_key` gives them."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, obs: Observation) -> Tensor:
        features: Tensor = self.module(by_key(obs.parts))
        return features


def by_key(parts: dict[str, Any]) -> Any:
    """The only value of `parts`, or for a Dict or Tuple space a dict of them by dotted key."""
    return parts["obs"] if "obs" in parts else {k.removeprefix("obs."): v for k, v in parts.items()}
