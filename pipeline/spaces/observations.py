"""The kinds of array that an observation is made of, with a class for each.

To add a kind, subclass `Part` and name it in `AnyPart`. As it stands, a network then gets its
values flattened, as float32. These classes load no torch, so a kind that needs other preprocessing,
or layers of its own, registers them under its class in `agents/networks/encoders.py`.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence, Sized
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import as_array, checked_array, is_tensor, refuse_where
from replayflow.pipeline.spaces.nesting import Path, dotted, find
from replayflow.pipeline.spaces.shapes import grid_axis, plane_axis

IMAGE_FEATURES = 256
"""The number of features that the default encoder makes of an image."""
LARGE_IMAGE_SIDE = 64
"""An image whose sides both reach this many pixels goes through the large convolutions."""
FILTER_SIDE = 3
"""The height and width of the filters through which a grid is read."""
MEMBER_FEATURES = 32
"""The number of features that the default encoder makes of each member of a set."""
_SMALLEST_IMAGE_SIDE = 8
_USUAL_SET_SIZE = 64


class Part(BaseModel):
    """One array of an observation: `obs`, or `obs.KEY` inside a Dict or Tuple.

    A run's record stores its parts as JSON, so a subclass's fields must be plain data.
    """

    model_config = ConfigDict(frozen=True)

    has_fused_twin: ClassVar[bool] = False
    """Whether the fused backend can take it. Any kind that is only flattened may say so."""

    kind: str
    """The name of its class in a stored record."""
    name: str
    path: Path
    shape: tuple[int, ...]
    dtype: str
    aux: bool
    """Whether it is under `env.aux_keys`, so that it is stored but seen by no network."""

    @classmethod
    @abstractmethod
    def matches(cls, space: Any) -> bool:
        """Whether a Gymnasium space, which is no Dict or Tuple, is of this kind."""

    @classmethod
    def fields_of(cls, space: Any) -> dict[str, Any]:
        """The values of the fields that follow from a space which it `matches`."""
        return {"shape": space.shape, "dtype": space.dtype.name}

    @classmethod
    def of(cls, space: Any, path: Path, aux: bool) -> Self:
        """The part for a space that it `matches`, which lies at `path` in the observation's."""
        return cls(name=dotted("obs", path), path=path, aux=aux, **cls.fields_of(space))

    @property
    def has_unit(self) -> bool:
        """Whether its values are measurements in some unit, which can be standardized."""
        return False

    @property
    def statistics_shape(self) -> tuple[int, ...] | None:
        """The shape of the means by which it is standardized, or None if it never is."""
        return self.shape if self.has_unit else None

    @property
    def is_gauged(self) -> bool:
        """Whether progress events report the mean and standard deviation of its values."""
        return self.has_unit

    @property
    def is_image(self) -> bool:
        """Whether it is a picture, whose size calls for other defaults than numbers do."""
        return False

    @property
    def is_large_image(self) -> bool:
        """Whether it is a picture that goes through the large convolutions."""
        return False

    @property
    def allowed_values(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The lowest and the highest value of each element, if a network can take no other."""
        return None

    def features(self, filters: int = 0) -> int:
        """How many numbers the default encoder makes of it, under `agent.filters`."""
        return math.prod(self.shape)

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """A batch of valid values, with which networks are sized and exports are traced."""
        return rng.random((count, *self.shape)).astype(self.dtype)

    def describe(self) -> str:
        """What `check-env` calls it."""
        return self.kind

    def form(self) -> str:
        """The dtype and shape in which the simulator gives it, as `check-env` prints them."""
        return f"{self.dtype} {self.shape}"

    def declaration(self) -> dict[str, Any]:
        """What its space declares. Two environments fit one run only if this is the same."""
        return self.model_dump(exclude={"name", "path"} | (set() if self.aux else {"aux"}))

    def find(self, observation: Any, where: str) -> Any:
        """This part of an observation that is nested as the environment gives it."""
        return find(observation, self.path, f"{where}: {self.name}") if self.path else observation

    def batch(self, values: Any, count: int | None, where: str) -> NDArray[Any]:
        """A checked copy of the values of `count` instances, or with None of one instance alone."""
        what = f"{where}: {self.name}"
        copy = checked_array(values, self.shape, self.dtype, what, count)
        if (allowed := self.allowed_values) is not None and not self.aux:
            low, high = np.reshape(allowed, (2, *self.shape))
            refuse_where((copy < low) | (copy > high), copy, count, what, "a value of its space")
        return copy

    def unbatch(self, stored: NDArray[Any]) -> Any:
        """Undoes `batch`."""
        return stored

    def stack(self, each: Sequence[Any], where: str) -> Any:
        """The values of `each` instance together, as a vector environment gives them."""
        if not is_tensor(each[0]):
            with suppress(ValueError, TypeError, RuntimeError):
                return np.array(each)
        # Taking them one by one names the instance at fault.
        return np.stack(
            [self.batch(one, None, f"{where} of instance {i}") for i, one in enumerate(each)]
        )

    def batch_size(self, values: Any) -> int | None:
        """How many instances `values` are of, or None if they have no batch axis."""
        shape = np.shape(values)
        return shape[0] if len(shape) > len(self.shape) else None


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


class SetPart(Part):
    """A Sequence of Boxes, whose order means nothing.

    It is stored as an array of shape (slots, 1 + numbers). A slot that holds a member has a 1, and
    then the member's numbers. The other slots are padding, and are 0 throughout.
    """

    has_fused_twin = True
    kind: Literal["set"] = "set"
    member_shape: tuple[int, ...]
    member_dtype: str
    is_stacked: bool
    """Whether the simulator gives it as one array, and not as a tuple of members."""

    @classmethod
    def matches(cls, space: Any) -> bool:
        return isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box)

    @classmethod
    def fields_of(cls, space: Any) -> dict[str, Any]:
        member = space.feature_space
        return {
            "shape": (_USUAL_SET_SIZE, 1 + math.prod(member.shape)),
            "dtype": np.promote_types(member.dtype, np.float32).name,
            "member_shape": member.shape,
            "member_dtype": member.dtype.name,
            "is_stacked": space.stack,
        }

    @property
    def slots(self) -> int:
        """The most members that it can hold."""
        return self.shape[0]

    @property
    def width(self) -> int:
        """The numbers in a slot, with its flag."""
        return self.shape[1]

    @property
    def statistics_shape(self) -> tuple[int, ...] | None:
        """All members share their statistics."""
        return None if self.member_dtype == "bool" else (self.width - 1,)

    def with_slots(self, slots: int) -> Self:
        """This part with room for so many members."""
        return self.model_copy(update={"shape": (slots, self.width)})

    def features(self, filters: int = 0) -> int:
        """The mean and the maximum of its members' features, and their number."""
        return 2 * MEMBER_FEATURES + 1

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        members = rng.random((count, min(self.slots, 3), *self.member_shape))
        return self.batch(members.astype(self.member_dtype), count, "example")

    def describe(self) -> str:
        return f"set of up to {self.slots} members"

    def form(self) -> str:
        return f"{self.member_dtype} {self.member_shape} each"

    def declaration(self) -> dict[str, Any]:
        """It leaves the slots out, since no weight depends on their number."""
        return self.model_dump(include={"kind", "member_shape", "member_dtype"})

    def batch(self, values: Any, count: int | None, where: str) -> NDArray[Any]:
        """Checks and pads the set of one instance, or a sequence of the sets of `count`."""
        what = f"{where}: {self.name}"
        if count is not None and not (isinstance(values, Sized) and len(values) == count):
            raise InputError(f"{what} must have a set for each of {count} instances.")
        padded = np.zeros((count or 1, *self.shape), self.dtype)
        for slots, given in zip(padded, [values] if count is None else values, strict=True):
            if size := self.size_of(given, where):
                shape = (size, *self.member_shape)
                members = checked_array(given, shape, self.member_dtype, what)
                slots[:size, 0], slots[:size, 1:] = 1, members.reshape(size, -1)
        return padded[0] if count is None else padded

    def size_of(self, given: Any, where: str) -> int:
        """The number of members in one instance's set, which must fit the slots."""
        try:
            size = len(given)
        except TypeError:
            got = type(given).__name__
            raise InputError(f"{where}: {self.name} is a {got}; expected a sequence.") from None
        if size > self.slots:
            raise InputError(
                f"{where}: {self.name} has {size:,} members, and env.max_set_size is "
                f"{self.slots:,}. Raise that, and with env.picks the action's size too. A new run "
                "keeps the weights of an earlier one with --from RUN --fresh-replay."
            )
        return size

    def unbatch(self, stored: NDArray[Any]) -> Any:
        if stored.ndim > len(self.shape):
            return tuple(map(self.unbatch, stored))
        members = stored[stored[:, 0] > 0, 1:].reshape(-1, *self.member_shape)
        members = members.astype(self.member_dtype)
        return members if self.is_stacked else tuple(members)

    def stack(self, each: Sequence[Any], where: str) -> Any:
        return tuple(each)

    def batch_size(self, values: Any) -> int | None:
        if not (isinstance(values, Collection) and len(values)):
            return None
        first = as_array(next(iter(values)))
        is_a_set = first.ndim > len(self.member_shape) or not first.size
        return len(values) if is_a_set else None


AnyPart = ImagePart | BoardPart | GridPart | BoxPart | BinaryPart | CategoricalPart | SetPart
"""Every kind. A space is of the first that matches it, so special kinds precede general ones."""
StoredPart = Annotated[AnyPart, Field(discriminator="kind")]
"""The type of a field that holds a part of any kind."""


def part_class_of(space: Any) -> type[AnyPart] | None:
    """The class of the part for a space that is no Dict or Tuple, or None if it is unsupported."""
    return next((kind for kind in get_args(AnyPart) if kind.matches(space)), None)
