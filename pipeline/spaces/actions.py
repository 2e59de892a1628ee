"""An action space as a list of parts, each of one kind, in a form that can be stored as JSON.

An agent sees one vector for the whole action. It has the continuous elements first, each scaled to
[-1, 1], and then an action index for each discrete element. An index counts from 0 through the
choices of all the elements in a row, so that it selects one of a network's outputs as it is. With
`MultiDiscrete([3, 2])`, the first index is 0 to 2 and the second 3 to 4. For a plain Discrete, the
vector is that one number.

The code that an exported policy runs too takes a module `xp`, which is numpy or torch.
"""

from collections.abc import Mapping
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.nesting import (
    ARRAY_SPACES,
    Path,
    dotted,
    find,
    members,
    nest,
    type_name,
)

Named = dict[str, NDArray[Any]]
"""One array for each part, with the instances along the first axis."""

MOST_CHOICES_OF_A_BOX = 32
_LARGEST_FLOAT_BOUND = 1e30
_LARGEST_WHOLE_BOUND = 2**22  # Beyond it, float32 cannot round to every whole number.


class _Part(BaseModel):
    """One array of an action: `action`, or `action.KEY` inside a Dict or Tuple."""

    model_config = ConfigDict(frozen=True)

    name: str
    path: Path
    shape: tuple[int, ...]
    dtype: str

    @property
    def export_dtype(self) -> str:
        """The dtype in which an exported policy gives this part."""
        return "float32" if self.dtype.startswith("float") else "int64"

    def declaration(self) -> dict[str, Any]:
        """What its space declares. Two environments fit one run only if this is the same."""
        return self.model_dump(exclude={"name", "path"}, exclude_defaults=True)


class DiscretePart(_Part):
    """A part in which each element is one of `size` whole numbers, from its `start` up."""

    kind: Literal["discrete"] = "discrete"
    starts: tuple[int, ...]
    sizes: tuple[int, ...]
    binary: bool = False
    """Whether it is a MultiBinary, whose mask has a form of its own."""
    picks: str | None = None
    """The name of the set whose members it picks among. It then has a choice for each slot."""

    @property
    def width(self) -> int:
        """The number of its elements."""
        return len(self.sizes)

    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The lowest and the highest values, each in the part's shape."""
        low = np.reshape(self.starts, self.shape)
        return low, low + np.reshape(self.sizes, self.shape) - 1

    def describe(self) -> str:
        """What `check-env` calls it."""
        if self.picks:
            return f"picks a member of {self.picks}"
        return f"{sum(self.sizes)} choices" + (f" in {self.width} parts" if self.width > 1 else "")

    def declaration(self) -> dict[str, Any]:
        """One that picks leaves its size out, since no weight depends on that."""
        return super().declaration() | ({"sizes": None} if self.picks else {})

    def to_env(self, indices: Any, xp: ModuleType) -> Any:
        """The environment's values, given each element's choice counted from 0."""
        return indices + xp.asarray(self.starts)

    def to_agent(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undoes `to_env`."""
        return np.asarray(values.astype(np.int64) - self.starts)


class ContinuousPart(_Part):
    """A part in which each element lies from its `low` to its `high`."""

    kind: Literal["continuous"] = "continuous"
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def width(self) -> int:
        """The number of its elements."""
        return len(self.low)

    @property
    def rounded(self) -> bool:
        """Whether it has an integer dtype, so that the agent's values are rounded."""
        return not self.dtype.startswith("float")

    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The lowest and the highest values, each in the part's shape."""
        low, high = np.array([self.low, self.high], self.dtype).reshape(2, *self.shape)
        return low, high

    def describe(self) -> str:
        """What `check-env` calls it."""
        return "continuous, rounded" if self.rounded else "continuous"

    def unbounded(self) -> Self:
        """This part with the widest bounds that a run takes."""
        high = (_LARGEST_FLOAT_BOUND,) * self.width
        return self.model_copy(update={"low": tuple(-bound for bound in high), "high": high})

    def to_env(self, values: Any, xp: ModuleType) -> Any:
        """The environment's values, given the agent's in [-1, 1]."""
        # numpy works in float64, so that bounds which float32 rounds outwards are not passed.
        low, high = xp.asarray(self.low), xp.asarray(self.high)
        # Before rounding, half a step beyond each bound makes the ends as likely as the rest.
        scaled = (low + high) / 2 + values * ((high - low + int(self.rounded)) / 2)
        return xp.minimum(xp.maximum(scaled.round() if self.rounded else scaled, low), high)

    def to_agent(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undoes `to_env`, as far as rounding allows."""
        return np.asarray(self.normalized(values, np), np.float32)

    def normalized(self, values: Any, xp: ModuleType) -> Any:
        """The environment's values scaled to [-1, 1]."""
        low, high = xp.asarray(self.low), xp.asarray(self.high)
        width = (high - low + int(self.rounded)).clip(min=1e-12)
        # An element whose bounds are equal gives -1, which stored weights depend on.
        return (2 * (values - low) + int(self.rounded)) / width - 1


class Actions(BaseModel):
    """An action space, which converts between the environment's actions and an agent's vectors."""

    model_config = ConfigDict(frozen=True)

    parts: tuple[DiscretePart | ContinuousPart, ...]

    @classmethod
    def of(cls, space: Any) -> Self:
        """Reads a Gymnasium space, and refuses one that a run cannot take."""
        _require_text_keys(space)
        parts = tuple(_part_of(path, leaf) for path, leaf in members(space))
        if not parts or not all(part.width for part in parts):
            raise InputError(f"The action space, or a part of it, is empty: {space}.")
        if len({part.name for part in parts}) < len(parts):
            raise InputError("Two keys of the action space are the same once joined by dots.")
        return cls(parts=parts)

    @cached_property
    def discrete_parts(self) -> tuple[DiscretePart, ...]:
        return tuple(part for part in self.parts if isinstance(part, DiscretePart))

    @cached_property
    def picks(self) -> str | None:
        """The name of the set whose members the action picks among, if it does."""
        return next((part.picks for part in self.discrete_parts), None)

    def picking(self, name: str, slots: int) -> Self:
        """This plain Discrete, as one that picks among the `slots` of the set `name`."""
        (part,) = self.parts
        return type(self)(parts=[part.model_copy(update={"picks": name, "sizes": (slots,)})])

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """How many choices each discrete element has."""
        return tuple(size for part in self.discrete_parts for size in part.sizes)

    @cached_property
    def continuous_size(self) -> int:
        """How many continuous elements there are."""
        return sum(part.width for part in self.parts if isinstance(part, ContinuousPart))

    @property
    def discrete(self) -> bool:
        """Whether every part is discrete."""
        return not self.continuous_size

    @property
    def size(self) -> int:
        """How many continuous elements there are, or without any, how many choices."""
        return self.continuous_size or sum(self.choices)

    @cached_property
    def vector_shape(self) -> tuple[int, ...]:
        """The shape of an agent's vector for one action."""
        plain_discrete = self.discrete and not (self.parts[0].path or self.parts[0].shape)
        return () if plain_discrete else (self.continuous_size + len(self.choices),)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """The lowest action index of each discrete element."""
        return tuple(np.cumsum((0, *self.choices))[:-1].tolist())

    def index_table(self) -> NDArray[np.int64]:
        """The action indices of each discrete element, as (elements, most choices).

        A short row is padded with its first index: choices of (3, 2) give [[0, 1, 2], [3, 4, 3]].
        """
        places = np.arange(max(self.choices))
        within = np.where(places < np.array(self.choices)[:, None], places, 0)
        return np.asarray(np.array(self.offsets)[:, None] + within)

    def flatten(self, action: Any, where: str = "action") -> Named:
        """The arrays of a nested action, by the names of its parts."""
        return {part.name: find(action, part.path, f"{where}: {part.name}") for part in self.parts}

    def nest(self, named: Mapping[str, Any]) -> Any:
        """Undoes `flatten`."""
        return nest([(part.path, named[part.name]) for part in self.parts])

    def first_of(self, batch: Any) -> Any:
        """The first action of a nested batch."""
        return self.nest({name: values[0] for name, values in self.flatten(batch).items()})

    def scale(self, vectors: Any, xp: ModuleType) -> dict[str, Any]:
        """The environment's values for an agent's vectors, by name, and not yet in their dtypes."""
        vectors = vectors[:, None] if vectors.ndim == 1 else vectors
        columns = {
            "continuous": vectors[:, : self.continuous_size],
            "discrete": vectors[:, self.continuous_size :],
        }
        if self.choices:
            columns["discrete"] = columns["discrete"] - xp.asarray(self.offsets)
        named = {}
        for part in self.parts:
            own, rest = columns[part.kind][:, : part.width], columns[part.kind][:, part.width :]
            named[part.name], columns[part.kind] = (
                part.to_env(own, xp).reshape(-1, *part.shape),
                rest,
            )
        return named

    def to_env(self, vectors: NDArray[Any]) -> Any:
        """The nested actions that a vector environment takes, given an agent's vectors."""
        named = self.scale(vectors, np)
        return nest([(part.path, named[part.name].astype(part.dtype)) for part in self.parts])

    def to_agent(self, named: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Undoes `scale`."""
        count = len(named[self.parts[0].name])
        ordered = sorted(self.parts, key=lambda part: isinstance(part, DiscretePart))
        columns = [part.to_agent(named[part.name].reshape(count, part.width)) for part in ordered]
        dtype = "float32" if self.continuous_size else "int64"
        vectors: NDArray[Any] = np.concatenate(columns, axis=1, dtype=dtype)
        vectors[:, self.continuous_size :] += np.array(self.offsets, np.int64)
        return vectors.reshape(count, *self.vector_shape)

    def indices(self, vectors: NDArray[Any]) -> NDArray[np.int64]:
        """The action indices in an agent's vectors, as (batch, discrete elements)."""
        return vectors.reshape(len(vectors), -1)[:, self.continuous_size :].astype(np.int64)

    def random(self, count: int, legal: NDArray[np.bool_] | None, rng: np.random.Generator) -> Any:
        """`count` actions for the environment, drawn uniformly from the legal ones."""
        vectors = rng.uniform(-1, 1, (count, self.continuous_size))
        if self.choices:
            scores = (1 + rng.random((count, sum(self.choices)))) * (1 if legal is None else legal)
            indices = scores[:, self.index_table()].argmax(axis=2) + self.offsets
            vectors = np.concatenate([vectors, indices], axis=1)
        return self.to_env(vectors)


def _require_text_keys(space: Any, path: Path = ()) -> None:
    """Refuses a Dict with other keys, since a number in a path stands for a place in a Tuple."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, member in inner:
            if isinstance(space, spaces.Dict) and not isinstance(key, str):
                raise InputError(
                    f"{dotted('action', path)} is a Dict with the key {key!r}. Its keys must be "
                    "text: rename them, or use a Tuple."
                )
            _require_text_keys(member, (*path, key))


def _part_of(path: Path, space: Any) -> DiscretePart | ContinuousPart:
    """The part for one array space. A Box of a few whole numbers is discrete."""
    if not isinstance(space, ARRAY_SPACES):
        raise InputError(
            f"{dotted('action', path)} is a {type_name(space)}, which is not supported. Turn it "
            "into Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary with env.wrappers."
        )
    dtype = "int64" if isinstance(space, spaces.Discrete) else np.dtype(space.dtype).name
    common = {"name": dotted("action", path), "path": path, "shape": space.shape, "dtype": dtype}
    if isinstance(space, spaces.MultiBinary):
        count = int(np.prod(space.shape))
        return DiscretePart(starts=[0] * count, sizes=[2] * count, binary=True, **common)
    if not isinstance(space, spaces.Box):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return DiscretePart(
            starts=np.ravel(space.start).tolist(), sizes=np.ravel(sizes).tolist(), **common
        )
    whole = space.dtype is not None and space.dtype.kind != "f"
    low, high = (bound.ravel().astype(np.float64) for bound in (space.low, space.high))
    largest = _LARGEST_WHOLE_BOUND if whole else _LARGEST_FLOAT_BOUND
    if np.abs([low, high]).max(initial=0) > largest:
        raise InputError(
            f"Actions are scaled to their bounds, so those must be finite, and within "
            f"±{largest:,.7g}; {common['name']} is {space}."
        )
    if whole and (high - low < MOST_CHOICES_OF_A_BOX).all():
        return DiscretePart(starts=low.tolist(), sizes=(high - low + 1).tolist(), **common)
    return ContinuousPart(low=low.tolist(), high=high.tolist(), **common)
