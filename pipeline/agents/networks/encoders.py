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

from replayflow.pipeline.agents.networks.sets import SetEncoder
from replayflow.pipeline.agents.transitions import Observation
from replayflow.pipeline.config.settings import AgentSettings
from replayflow.pipeline.spaces.observations import (
    FILTER_SIDE,
    IMAGE_FEATURES,
    LARGE_IMAGE_SIDE,
    CategoricalPart,
    GridPart,
    ImagePart,
    PlanarPart,
)
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart

_LARGEST_MAP_SIDE = 8
# The filters, their side, their stride and the padding of each convolution over a large image.
_NATURE_PLAN = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
_LIGHT_PLAN = ((16, 4, 4, 0), (32, 4, 2, 0), (32, 3, 2, 0))


@singledispatch
def preprocessor_for(part: Part) -> nn.Module:
    """The module that makes float32 of a batch of the part's raw values.

    A part that is standardized goes through the standardization in place of this.
    """
    return AsFloat()


@singledispatch
def encoder_for(part: Part, settings: AgentSettings) -> nn.Module:
    """A new module from a preprocessed batch of the part to (batch, part.features(...))."""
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
        return values.to(torch.float32, copy=True).div_(self._brightest)


class ImageEncoder(nn.Module):
    """Convolutions over an image or a stack of them, with its channels first or last."""

    def __init__(self, part: ImagePart) -> None:
        super().__init__()
        self._part = part
        layers, width = _convolutions(part, _NATURE_PLAN)
        self.layers = layers.extend(_projection(width))

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.layers(planes_first(images, self._part))
        return features


class LightImageEncoder(nn.Module):
    """Narrow convolutions, with which a CPU learns from a large image far faster.

    They see each plane less its mean. A plain background then gives no response, so that a small
    object stands out from the first update on. The means join the features after them.
    """

    def __init__(self, part: ImagePart) -> None:
        super().__init__()
        self._part = part
        self.convolutions, width = _convolutions(part, _LIGHT_PLAN)
        self.projection = _projection(width + part.planes)
        for layer in self.convolutions:
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor:
        planes = planes_first(images, self._part)
        means = planes.mean(dim=(2, 3))
        maps = self.convolutions(planes - means[:, :, None, None])
        features: Tensor = self.projection(torch.cat([maps, means], dim=1))
        return features


@encoder_for.register
def _image_encoder(part: ImagePart, settings: AgentSettings) -> nn.Module:
    return LightImageEncoder(part) if settings.convolutions == "light" else ImageEncoder(part)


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
def _grid_encoder(part: GridPart, settings: AgentSettings) -> nn.Module:
    return GridEncoder(part, settings.filters) if settings.filters else nn.Flatten()


def planes_first(values: Tensor, part: PlanarPart) -> Tensor:
    """Rearranges a batch of `part` as (batch, planes, height, width)."""
    height = 1 + part.height_axis
    return values.movedim((height, height + 1), (-2, -1)).reshape(-1, part.planes, *part.sides)


def _convolutions(
    part: ImagePart, large_plan: Sequence[tuple[int, int, int, int]]
) -> tuple[nn.Sequential, int]:
    """New convolutions over `part`, and the width of their flattened output.

    A large image begins with `large_plan`. Strided layers follow until the maps are small.
    """
    side, channels = min(part.sides), part.planes
    plan = list(large_plan) if side >= LARGE_IMAGE_SIDE else []
    side //= 12 if plan else 1
    while not plan or side > _LARGEST_MAP_SIDE:
        plan.append((min(16 << len(plan), 64), 4, 2, 1))
        side //= 2
    layers = nn.Sequential()
    for width, kernel, stride, padding in plan:
        layers.extend([nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU()])
        channels = width
    layers.append(nn.Flatten())
    return layers, layers(torch.zeros(1, part.planes, *part.sides)).shape[1]


def _projection(inputs: int) -> nn.Sequential:
    """A new layer that makes an image's features."""
    return nn.Sequential(nn.Linear(inputs, IMAGE_FEATURES), nn.LayerNorm(IMAGE_FEATURES), nn.ReLU())


class DefaultEncoder(nn.Module):
    """Puts each part through its own encoder, and their features side by side.

    The sets come last, since their encoders are given the features of all the other parts.
    """

    def __init__(self, parts: Sequence[Part], settings: AgentSettings) -> None:
        super().__init__()
        self.seen = [part for part in parts if not isinstance(part, SetPart)]
        self.seen_sets = [part for part in parts if isinstance(part, SetPart)]
        self.filters = settings.filters
        self.parts = nn.ModuleList(encoder_for(part, settings) for part in self.seen)
        width = sum(part.features(self.filters) for part in self.seen)
        self.sets = nn.ModuleList(SetEncoder(part, width) for part in self.seen_sets)

    def forward(self, obs: Observation) -> Tensor:
        features: list[Tensor] = [
            encode(obs.parts[part.name]) for part, encode in zip(self.seen, self.parts, strict=True)
        ]
        if sets := [obs.parts[part.name] for part in self.seen_sets]:
            context = torch.cat([sets[0][:, 0, :0], *features], dim=1)
            features += (encode(one, context) for encode, one in zip(self.sets, sets, strict=True))
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def flattened_columns(self) -> dict[str, slice]:
        """Where each part that it only flattens lies among its features, by the part's name.

        Beside a set there is no such part, since the set's encoder reads them all.
        """
        columns, start = {}, 0
        for part, encoder in zip(self.seen, self.parts, strict=True):
            end = start + part.features(self.filters)
            if isinstance(encoder, nn.Flatten) and not self.sets:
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
