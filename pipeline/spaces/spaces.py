"""An environment's spaces as flat, named arrays, in a form that can be stored as JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.arrays import checked_array, refuse_where
from replayflow.pipeline.spaces.masks import INFO_MASK, OBS_MASK, mask_columns
from replayflow.pipeline.spaces.nesting import ARRAY_SPACES, dotted, find, members, nest, type_name
from replayflow.pipeline.spaces.shapes import grid_axis, plane_axis

Observations = dict[str, NDArray[Any]]
"""One array for each part, with the instances along the first axis."""

_SMALLEST_IMAGE_SIDE = 8
LARGE_IMAGE_SIDE = 64
FILTER_SIDE = 3
"""Of the patches in which a grid is read."""


class Part(BaseModel):
    """One array of an observation: `obs`, or `obs.KEY` inside a Dict or Tuple."""

    model_config = ConfigDict(frozen=True)

    name: str
    path: tuple[str | int, ...]
    kind: Literal["box", "binary", "discrete"]
    shape: tuple[int, ...]
    dtype: str
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    """Each discrete element takes `size` values from `start` up."""
    aux: bool = False
    """Stored, but seen by no network."""
    brightest: int = 255
    """The upper bound of a uint8 Box."""
    pixels: bool = True
    """False for a board: it has an image's shape and dtype, but its values are counts or kinds."""

    @property
    def height_axis(self) -> int:
        axis = grid_axis(self.shape) if self.is_grid else None
        return plane_axis(self.shape) if axis is None else axis

    @property
    def sides(self) -> tuple[int, ...]:
        """Height and width, if this is an image or a grid."""
        return self.shape[self.height_axis :][:2]

    @property
    def is_image(self) -> bool:
        fits = self.kind == "box" and self.dtype == "uint8" and 2 <= len(self.shape) <= 4
        return self.pixels and fits and min(self.sides) >= _SMALLEST_IMAGE_SIDE

    @property
    def is_large_image(self) -> bool:
        return self.is_image and min(self.sides) >= LARGE_IMAGE_SIDE

    @property
    def is_grid(self) -> bool:
        """Whether it is a small map with a plane of truth values for each kind of thing on it."""
        is_binary = self.kind == "binary" or self.dtype == "bool"
        return is_binary and grid_axis(self.shape) is not None

    @property
    def planes(self) -> int:
        """Of an image or a grid: its channels, times its stacked frames."""
        return math.prod(self.shape) // math.prod(self.sides)

    def features(self, filters: int = 0) -> int:
        """How many numbers the default encoder makes of it, if it is no image."""
        if filters and self.is_grid:
            return filters * math.prod(side - FILTER_SIDE + 1 for side in self.sides)
        return sum(self.sizes) or math.prod(self.shape)

    def find(self, observation: Any, where: str) -> Any:
        """This part of an observation that is nested as the environment gives it."""
        return find(observation, self.path, f"{where}: {self.name}") if self.path else observation

    def batch(self, values: Any, count: int | None, where: str) -> NDArray[Any]:
        """A checked copy of `count` instances' values (None: of one, with no batch axis)."""
        copy = checked_array(values, self.shape, self.dtype, f"{where}: {self.name}", count)
        if self.kind == "discrete" and not self.aux:
            low = np.reshape(self.starts, self.shape)
            outside = (copy < low) | (copy >= low + np.reshape(self.sizes, self.shape))
            refuse_where(outside, copy, count, f"{where}: {self.name}", "a value of its space")
        return copy


class Spaces(BaseModel):
    model_config = ConfigDict(frozen=True)

    parts: tuple[Part, ...]
    actions: Actions
    mask: str | None = None
    """The part, or the key above the parts, that says which choices are legal."""

    @classmethod
    def of(
        cls, observation_space: Any, action_space: Any, aux_keys: Sequence[str] = ()
    ) -> "Spaces":
        parts = tuple(parts_of(observation_space, aux_keys))
        if len({part.name for part in parts}) < len(parts):
            raise InputError("Two keys of the observation space are the same once joined by dots.")
        keys = [".".join(map(str, path)) for path, _ in members(observation_space)]
        for key in set(aux_keys) - {"aux"}:
            if not any(_is_under(known, key) for known in keys):
                raise InputError(
                    f"env.aux_keys: the observation has no {key!r}.{suggestion(key, keys)}"
                )
        if all(part.aux for part in parts):
            raise InputError("The observation has nothing but env.aux_keys for a network to see.")
        actions = Actions.of(action_space)
        is_masked = actions.choices and any(_is_under(part.name, OBS_MASK) for part in parts)
        found = cls(parts=parts, actions=actions, mask=OBS_MASK if is_masked else None)
        found.legal({part.name: np.ones((1, *part.shape)) for part in found.mask_parts}, np)
        return found

    def with_info_mask(self) -> "Spaces":
        shape = (sum(self.actions.choices),)
        mask = Part(name=INFO_MASK, path=(), kind="binary", shape=shape, dtype="bool", aux=True)
        return Spaces(parts=(*self.parts, mask), actions=self.actions, mask=INFO_MASK)

    def without_info_mask(self) -> "Spaces":
        return Spaces(parts=self.observed, actions=self.actions) if self.mask == INFO_MASK else self

    @cached_property
    def observed(self) -> tuple[Part, ...]:
        """The parts of the observation itself, without a mask that comes in `info`."""
        return tuple(part for part in self.parts if part.name != INFO_MASK)

    @cached_property
    def inputs(self) -> tuple[Part, ...]:
        """The parts that a policy needs."""
        return tuple(part for part in self.parts if not part.aux or part in self.mask_parts)

    @cached_property
    def seen(self) -> tuple[Part, ...]:
        """The parts that go into a network."""
        return tuple(part for part in self.parts if not part.aux)

    @property
    def grids(self) -> list[Part]:
        return [part for part in self.seen if part.is_grid]

    @cached_property
    def mask_parts(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if self.mask and _is_under(part.name, self.mask))

    def legal(self, obs: Mapping[str, Any], xp: ModuleType) -> Any:
        """A flag for each choice, or None if nothing is masked. `xp` is numpy or torch."""
        if self.mask is None:
            return None
        if self._mask_columns is None:
            # As floats, since older ONNX runtimes cannot compare small integers.
            return obs[self.mask] * 1.0 != 0
        flat = [obs[part.name].reshape(-1, math.prod(part.shape)) * 1.0 for part in self.mask_parts]
        columns, forbidding = self._mask_columns
        return xp.concatenate(flat, 1)[:, xp.asarray(columns)] != xp.asarray(forbidding) * 1.0

    @cached_property
    def _mask_columns(self) -> tuple[list[int], list[int]] | None:
        shapes = {part.name: part.shape for part in self.mask_parts}
        if shapes == {self.mask: (sum(self.actions.choices),)}:
            return None
        return mask_columns(self.actions, {name: math.prod(s) for name, s in shapes.items()})

    def flatten(self, observation: Any, count: int | None, where: str) -> Observations:
        return {p.name: p.batch(p.find(observation, where), count, where) for p in self.observed}

    def nest(self, observations: Observations) -> Any:
        """Undoes `flatten`."""
        return nest([(part.path, observations[part.name]) for part in self.observed])

    def row_schema(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The fields of a transition in the replay."""
        observation = {part.name: (part.shape, part.dtype) for part in self.parts}
        return {
            **observation,
            **{part.name: (part.shape, part.dtype) for part in self.actions.parts},
            "reward": ((), "float32"),
            **{f"next_{name}": field for name, field in observation.items()},
            "discount": ((), "float32"),
        }

    def require(self, other: "Spaces", whose: str) -> None:
        """Refuses an environment whose spaces are not these."""
        ours, theirs = ({p.name: p for p in (*s.parts, *s.actions.parts)} for s in (self, other))
        for name in [*ours, *theirs]:
            expected, got = (_brief(side.get(name)) for side in (ours, theirs))
            if expected != got:
                raise InputError(f"The environment's {name} is {got}, but {whose} has {expected}.")


def parts_of(space: Any, aux_keys: Sequence[str] = ()) -> Iterator[Part]:
    for path, leaf in leaves(space, aux_keys):
        common = {
            "name": dotted("obs", path),
            "path": path,
            "shape": leaf.shape,
            "dtype": leaf.dtype.name,
            "aux": _is_aux(path, aux_keys),
        }
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            starts, sizes = (tuple(np.ravel(values).tolist()) for values in (leaf.start, sizes))
            yield Part(kind="discrete", starts=starts, sizes=sizes, **common)
        elif isinstance(leaf, spaces.Box):
            brightest = max(int(leaf.high.max()), 1) if leaf.dtype == np.uint8 else 255
            yield Part(kind="box", brightest=brightest, **common)
        else:
            yield Part(kind="binary", **common)


def leaves(space: Any, aux_keys: Sequence[str] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The array spaces inside `space`, each with the keys that lead to it. Any other space is
    passed over if it is under one of `aux_keys`."""
    for path, leaf in members(space):
        if isinstance(leaf, ARRAY_SPACES):
            yield path, leaf
        elif not _is_aux(path, aux_keys):
            key = ".".join(map(str, path))
            raise InputError(
                f"{dotted('obs', path)} is a {type_name(leaf)}, which is not "
                "supported: a replay row has a fixed size. "
                + (f"Leave it out with env.aux_keys=[{key!r}], or turn" if path else "Turn")
                + " it into Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary with "
                "env.wrappers."
            )


def _is_aux(path: tuple[str | int, ...], aux_keys: Sequence[str]) -> bool:
    return any(_is_under(".".join(map(str, path)), key) for key in aux_keys)


def _is_under(name: str, key: str) -> bool:
    return f"{name}.".startswith(f"{key}.")


def _brief(description: BaseModel | None) -> str:
    if description is None:
        return "absent"
    # What was read off the values is no part of the space.
    left_out = {"name", "path", "pixels"}
    return str(description.model_dump(exclude=left_out, exclude_defaults=True))
