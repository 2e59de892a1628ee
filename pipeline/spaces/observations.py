"""The kinds of array that an observation is made of, with a class for each.

To add a kind, subclass `Part` and name it in `AnyPart`. As it stands, a network then gets its
values flattened, as float32. These classes load no torch, so a kind that needs other preprocessing,
or layers of its own, registers them under its class in `agents/networks/encoders.py`.
"""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart
from replayflow.pipeline.spaces.shapes import grid_axis, plane_axis

IMAGE_FEATURES = 256
"""The number of features that the default encoder makes of an image."""
LARGE_IMAGE_SIDE = 64
"""An image whose sides both reach this many pixels goes through the large convolutions."""
FILTER_SIDE = 3
"""The height and width of the filters through which a grid is read."""
_SMALLEST_IMAGE_SIDE = 8


class BoxPart(Part):
    """A Box that is neither an image nor a grid: a vector of measurements, for the most part."""

    has_fused_twin = True
    kind: Literal["box"] = "box"

    @classmethod
    def matches(cls, space: Any) -> bool:
        return isinstance(space, spaces.Box)

    @property
    def has_unit(self) -> bool:
        """A truth value has no unit, and standardizing a rare one would make it huge."""
        return self.dtype != "bool"

    @property
    def is_gauged(self) -> bool:
        return True


class BinaryPart(Part):
    """A MultiBinary that is no grid, or an action mask that comes in `info`."""

    has_fused_twin = True
    kind: Literal["binary"] = "binary"

    @classmethod
    def matches(cls, space: Any) -> bool:
        return isinstance(space, spaces.MultiBinary)

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.ones((count, *self.shape), self.dtype)


class CategoricalPart(Part):
    """A Discrete or MultiDiscrete. A network gets the one-hot code of each element."""

    has_fused_twin = True
    kind: Literal["discrete"] = "discrete"
    starts: tuple[int, ...]
    sizes: tuple[int, ...]
    """Each element takes `size` values, from its `start` up."""

    @classmethod
    def matches(cls, space: Any) -> bool:
        return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)

    @classmethod
    def fields_of(cls, space: Any) -> dict[str, Any]:
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        own = {"starts": np.ravel(space.start).tolist(), "sizes": np.ravel(sizes).tolist()}
        return super().fields_of(space) | own

    @cached_property
    def allowed_values(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        pairs = zip(self.starts, self.sizes, strict=True)
        return self.starts, tuple(start + size - 1 for start, size in pairs)

    def features(self, filters: int = 0) -> int:
        return sum(self.sizes)

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.full((count, *self.shape), np.reshape(self.starts, self.shape), self.dtype)


class PlanarPart(Part):
    """A part that has a height and a width, over which it can be convolved."""

    @property
    @abstractmethod
    def height_axis(self) -> int:
        """The axis of the height. That of the width is the next."""

    @property
    def sides(self) -> tuple[int, ...]:
        """Its height and width."""
        return self.shape[self.height_axis :][:2]

    @property
    def planes(self) -> int:
        """The number of its channels, times that of its stacked frames."""
        return math.prod(self.shape) // math.prod(self.sides)


class GridPart(PlanarPart):
    """A small map of truth values, with a plane for each kind of thing on it.

    With `agent.filters` it is read through one convolution, and otherwise it is flattened.
    """

    has_fused_twin = True
    kind: Literal["grid"] = "grid"

    @classmethod
    def matches(cls, space: Any) -> bool:
        is_binary = BinaryPart.matches(space) or (BoxPart.matches(space) and space.dtype == bool)
        return is_binary and grid_axis(space.shape) is not None

    @property
    def height_axis(self) -> int:
        axis = grid_axis(self.shape)
        assert axis is not None
        return axis

    @property
    def is_gauged(self) -> bool:
        """Whether it is a Box of bool. Events report on every Box, but on no MultiBinary."""
        return self.dtype == "bool"

    def features(self, filters: int = 0) -> int:
        places = math.prod(side - FILTER_SIDE + 1 for side in self.sides)
        return filters * places if filters else super().features()

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return np.ones((count, *self.shape), self.dtype)

    def describe(self) -> str:
        return "grid of {} x {}, planes {}".format(*self.sides, self.planes)


class ImagePart(PlanarPart):
    """A picture or a stack of them, as a uint8 Box with its channels first, last or absent."""

    kind: Literal["image"] = "image"
    brightest: int
    """The Box's upper bound, by which the pixels are divided."""

    @staticmethod
    def fits(shape: tuple[int, ...], dtype: str) -> bool:
        """Whether a Box of this shape and dtype may be an image."""
        if dtype != "uint8" or not 2 <= len(shape) <= 4:
            return False
        return min(shape[plane_axis(shape) :][:2]) >= _SMALLEST_IMAGE_SIDE

    @classmethod
    def matches(cls, space: Any) -> bool:
        return BoxPart.matches(space) and cls.fits(space.shape, space.dtype.name)

    @classmethod
    def fields_of(cls, space: Any) -> dict[str, Any]:
        return super().fields_of(space) | {"brightest": max(int(space.high.max()), 1)}

    @property
    def height_axis(self) -> int:
        return plane_axis(self.shape)

    @property
    def is_image(self) -> bool:
        return True

    @property
    def is_large_image(self) -> bool:
        return min(self.sides) >= LARGE_IMAGE_SIDE

    def features(self, filters: int = 0) -> int:
        return IMAGE_FEATURES

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return (255 * rng.random((count, *self.shape))).astype(self.dtype)

    def declaration(self) -> dict[str, Any]:
        """The same as a board's, since only their values tell the two apart."""
        return self.as_board().declaration()

    def as_board(self) -> "BoardPart":
        """The part that this is instead, if its values turn out to be no pixels."""
        return BoardPart(**self.model_dump(exclude={"kind"}))


class BoardPart(Part):
    """A Box with an image's shape and dtype whose values are counts or kinds of piece.

    It is standardized and flattened like any other Box.
    """

    has_fused_twin = True
    kind: Literal["board"] = "board"
    brightest: int
    """The Box's upper bound."""

    @classmethod
    def matches(cls, space: Any) -> bool:
        """No space shows itself to be a board. `ImageDetector` finds one by its values."""
        return False

    @property
    def has_unit(self) -> bool:
        return True

    def describe(self) -> str:
        return "box"

    def declaration(self) -> dict[str, Any]:
        return super().declaration() | {"kind": "box"}


AnyPart = ImagePart | BoardPart | GridPart | BoxPart | BinaryPart | CategoricalPart | SetPart
"""Every kind. A space is of the first that matches it, so special kinds precede general ones."""
StoredPart = Annotated[AnyPart, Field(discriminator="kind")]
"""The type of a field that holds a part of any kind."""


def part_class_of(space: Any) -> type[AnyPart] | None:
    """The class of the part for a space that is no Dict or Tuple, or None if it is unsupported."""
    return next((kind for kind in get_args(AnyPart) if kind.matches(space)), None)
