"""An action space as a list of parts, each of one kind, in a form that can be stored as JSON.

An agent sees one vector for the whole action: first the amounts, each in [-1, 1], then one pick
for each discrete element. A pick counts from 0 through the choices of all the elements in a row,
so it indexes a network's outputs as it is. For a plain Discrete the vector is that one number.

What an export repeats is written for `xp`, which is numpy or torch.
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

_MOST_CHOICES_OF_A_BOX = 32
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
        return "float32" if self.dtype.startswith("float") else "int64"


class DiscretePart(_Part):
    """Each element is one of `size` whole numbers, from `start` up."""

    kind: Literal["choices"] = "choices"
    starts: tuple[int, ...]
    sizes: tuple[int, ...]
    binary: bool = False
    """A MultiBinary, whose mask has a form of its own."""

    @property
    def width(self) -> int:
        return len(self.sizes)

    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        low = np.reshape(self.starts, self.shape)
        return low, low + np.reshape(self.sizes, self.shape) - 1

    def describe(self) -> str:
        return f"{sum(self.sizes)} choices" + (f" in {self.width} parts" if self.width > 1 else "")

    def to_env(self, indices: Any, xp: ModuleType) -> Any:
        return indices + xp.asarray(self.starts)

    def to_agent(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(values.astype(np.int64) - self.starts)


class ContinuousPart(_Part):
    """Each element lies from `low` to `high`. With a whole dtype, it is rounded."""

    kind: Literal["amounts"] = "amounts"
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.low)

    @property
    def rounded(self) -> bool:
        return not self.dtype.startswith("float")

    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        low, high = np.array([self.low, self.high], self.dtype).reshape(2, *self.shape)
        return low, high

    def describe(self) -> str:
        return "continuous, rounded" if self.rounded else "continuous"

    def to_env(self, amounts: Any, xp: ModuleType) -> Any:
        # numpy works in float64, so that bounds which float32 rounds outwards are not passed.
        low, high = xp.asarray(self.low), xp.asarray(self.high)
        # Half a step beyond each bound gives the two ends as wide a share as the rest.
        scaled = (low + high) / 2 + amounts * ((high - low + int(self.rounded)) / 2)
        return xp.minimum(xp.maximum(scaled.round() if self.rounded else scaled, low), high)

    def to_agent(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.to_unit(values, np), np.float32)

    def to_unit(self, values: Any, xp: ModuleType) -> Any:
        low, high = xp.asarray(self.low), xp.asarray(self.high)
        width = (high - low + int(self.rounded)).clip(min=1e-12)
        # An element without a range is -1, as stored weights have learned it.
        return (2 * (values - low) + int(self.rounded)) / width - 1


class Actions(BaseModel):
    model_config = ConfigDict(frozen=True)

    parts: tuple[DiscretePart | ContinuousPart, ...]

    @classmethod
    def of(cls, space: Any) -> Self:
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
    def choices(self) -> tuple[int, ...]:
        """How many choices each discrete element has."""
        return tuple(size for part in self.discrete_parts for size in part.sizes)

    @cached_property
    def continuous_size(self) -> int:
        """How many continuous elements there are."""
        return sum(part.width for part in self.parts if isinstance(part, ContinuousPart))

    @property
    def discrete(self) -> bool:
        return not self.continuous_size

    @property
    def size(self) -> int:
        """How many amounts there are, or without any, how many choices."""
        return self.continuous_size or sum(self.choices)

    @cached_property
    def vector_shape(self) -> tuple[int, ...]:
        plain_discrete = self.discrete and not (self.parts[0].path or self.parts[0].shape)
        return () if plain_discrete else (self.continuous_size + len(self.choices),)

    @cached_property
    def firsts(self) -> tuple[int, ...]:
        """Each discrete element's lowest pick."""
        return tuple(np.cumsum((0, *self.choices))[:-1].tolist())

    def slots(self) -> NDArray[np.int64]:
        """A row of each discrete element's picks. A short one repeats its first at the end."""
        places = np.arange(max(self.choices))
        within = np.where(places < np.array(self.choices)[:, None], places, 0)
        return np.asarray(np.array(self.firsts)[:, None] + within)

    def flatten(self, action: Any, where: str = "action") -> Named:
        return {part.name: find(action, part.path, f"{where}: {part.name}") for part in self.parts}

    def nest(self, named: Mapping[str, Any]) -> Any:
        """Undoes `flatten`."""
        return nest([(part.path, named[part.name]) for part in self.parts])

    def scale(self, vectors: Any, xp: ModuleType) -> dict[str, Any]:
        """An agent's vectors as the environment's values, in whatever dtype the sums give."""
        vectors = vectors[:, None] if vectors.ndim == 1 else vectors
        columns = {
            "amounts": vectors[:, : self.continuous_size],
            "choices": vectors[:, self.continuous_size :],
        }
        if self.choices:
            columns["choices"] = columns["choices"] - xp.asarray(self.firsts)
        named = {}
        for part in self.parts:
            own, rest = columns[part.kind][:, : part.width], columns[part.kind][:, part.width :]
            named[part.name], columns[part.kind] = (
                part.to_env(own, xp).reshape(-1, *part.shape),
                rest,
            )
        return named

    def to_env(self, vectors: NDArray[Any]) -> Any:
        """The actions that a vector environment takes."""
        named = self.scale(vectors, np)
        return nest([(part.path, named[part.name].astype(part.dtype)) for part in self.parts])

    def to_agent(self, named: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Undoes `scale`."""
        count = len(named[self.parts[0].name])
        ordered = sorted(self.parts, key=lambda part: isinstance(part, DiscretePart))
        columns = [part.to_agent(named[part.name].reshape(count, part.width)) for part in ordered]
        dtype = "float32" if self.continuous_size else "int64"
        vectors: NDArray[Any] = np.concatenate(columns, axis=1, dtype=dtype)
        vectors[:, self.continuous_size :] += np.array(self.firsts, np.int64)
        return vectors.reshape(count, *self.vector_shape)

    def indices(self, vectors: NDArray[Any]) -> NDArray[np.int64]:
        """(count, discrete elements)."""
        return vectors.reshape(len(vectors), -1)[:, self.continuous_size :].astype(np.int64)

    def random(self, count: int, legal: NDArray[np.bool_] | None, rng: np.random.Generator) -> Any:
        """Uniform over the legal actions."""
        vectors = rng.uniform(-1, 1, (count, self.continuous_size))
        if self.choices:
            scores = (1 + rng.random((count, sum(self.choices)))) * (1 if legal is None else legal)
            picks = scores[:, self.slots()].argmax(axis=2) + self.firsts
            vectors = np.concatenate([vectors, picks], axis=1)
        return self.to_env(vectors)


def _require_text_keys(space: Any, path: Path = ()) -> None:
    """In a path, a number stands for a place in a Tuple."""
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
    if whole and (high - low < _MOST_CHOICES_OF_A_BOX).all():
        return DiscretePart(starts=low.tolist(), sizes=(high - low + 1).tolist(), **common)
    return ContinuousPart(low=low.tolist(), high=high.tolist(), **common)
