"""An environment's spaces as flat, named arrays, in a form that can be stored as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from pipeline.envs.images import plane_axis
from pipeline.envs.tensors import as_array
from pipeline.errors import InputError, suggestion

Observations = dict[str, NDArray[Any]]
"""One array for each part, with the instances along the first axis."""

INFO_MASK = "action_mask"
_OBS_MASK = "obs.action_mask"
_SMALLEST_IMAGE_SIDE = 8
LARGE_IMAGE_SIDE = 64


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
    peak: int | None = None
    """What an image is divided by in place of `brightest`, if its values stay far below that."""

    @property
    def sides(self) -> tuple[int, ...]:
        """Height and width, if this is an image."""
        return self.shape[plane_axis(self.shape) :][:2]

    @property
    def is_image(self) -> bool:
        fits = self.kind == "box" and self.dtype == "uint8" and 2 <= len(self.shape) <= 4
        return self.pixels and fits and min(self.sides) >= _SMALLEST_IMAGE_SIDE

    @property
    def is_large_image(self) -> bool:
        return self.is_image and min(self.sides) >= LARGE_IMAGE_SIDE

    def find(self, observation: Any, where: str) -> Any:
        """This part of an observation that is nested as the environment gives it."""
        value = observation
        for key in self.path:
            try:
                value = value[key]
            except (KeyError, IndexError, TypeError):
                got = list(value) if isinstance(value, Mapping) else type(value).__name__
                raise InputError(f"{where}: {self.name} is missing; got {got}.") from None
        return value

    def batch(self, values: Any, count: int | None, where: str) -> NDArray[Any]:
        """A checked copy of `count` instances' values (None: of one, with no batch axis)."""
        try:
            array = as_array(values)
        except (ValueError, TypeError):
            raise InputError(f"{where}: {self.name} is not one array of numbers.") from None
        shape = self.shape if count is None else (count, *self.shape)
        if array.shape != shape:
            moved = count is not None and sorted(array.shape) == sorted(shape)
            raise InputError(
                f"{where}: {self.name} has shape {array.shape}; expected {shape}."
                + (" The batch axis comes first." if moved else "")
            )
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"{where}: {self.name} has dtype {array.dtype}; expected {self.dtype}."
            )
        if array.dtype == self.dtype:
            copy = array.copy()
        else:
            with np.errstate(all="ignore"):  # What the cast spoils is named below.
                copy = array.astype(self.dtype)
        if copy.dtype.kind == "f":
            if np.count_nonzero(finite := np.isfinite(copy)) < copy.size:
                expected = f"finite {self.dtype} values"
                refuse_where(~finite, array, count, f"{where}: {self.name}", expected)
        elif array.dtype != copy.dtype:
            refuse_where(copy != array, array, count, f"{where}: {self.name}", self.dtype)
        if self.kind == "discrete" and not self.aux:
            low = np.reshape(self.starts, self.shape)
            outside = (copy < low) | (copy >= low + np.reshape(self.sizes, self.shape))
            refuse_where(outside, copy, count, f"{where}: {self.name}", "a value of its space")
        return copy


class Actions(BaseModel):
    """Discrete: `count` values from `start` up. Box: `low` and `high`, flattened."""

    model_config = ConfigDict(frozen=True)

    discrete: bool
    shape: tuple[int, ...]
    dtype: str
    start: int = 0
    count: int = 0
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        """How many choices there are, or how many numbers make an action."""
        return self.count if self.discrete else len(self.low)


class Spaces(BaseModel):
    model_config = ConfigDict(frozen=True)

    parts: tuple[Part, ...]
    actions: Actions
    mask: str | None = None
    """The part that says which actions are legal."""

    @classmethod
    def of(
        cls, observation_space: Any, action_space: Any, aux_keys: Sequence[str] = ()
    ) -> "Spaces":
        parts = tuple(parts_of(observation_space, aux_keys))
        if len({part.name for part in parts}) < len(parts):
            raise InputError("Two keys of the observation space are the same once joined by dots.")
        keys = [".".join(map(str, path)) for path, _ in _members(observation_space)]
        for key in set(aux_keys) - {"aux"}:
            if not any(f"{known}.".startswith(f"{key}.") for known in keys):
                raise InputError(
                    f"env.aux_keys: the observation has no {key!r}.{suggestion(key, keys)}"
                )
        if all(part.aux for part in parts):
            raise InputError("The observation has nothing but env.aux_keys for a network to see.")
        actions = _actions_of(action_space)
        mask = next((part for part in parts if part.name == _OBS_MASK and actions.discrete), None)
        if mask is not None and mask.shape != (actions.count,):
            raise InputError(f"{mask.name} has shape {mask.shape}; expected ({actions.count},).")
        return cls(parts=parts, actions=actions, mask=mask and mask.name)

    def with_info_mask(self) -> "Spaces":
        shape = (self.actions.count,)
        mask = Part(name=INFO_MASK, path=(), kind="binary", shape=shape, dtype="bool", aux=True)
        return Spaces(parts=(*self.parts, mask), actions=self.actions, mask=INFO_MASK)

    @cached_property
    def observed(self) -> tuple[Part, ...]:
        """The parts of the observation itself, without a mask that comes in `info`."""
        return tuple(part for part in self.parts if part.name != INFO_MASK)

    @cached_property
    def inputs(self) -> tuple[Part, ...]:
        """The parts that a policy needs."""
        return tuple(part for part in self.parts if not part.aux or part.name == self.mask)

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
            "action": (self.actions.shape, self.actions.dtype),
            "reward": ((), "float32"),
            **{f"next_{name}": field for name, field in observation.items()},
            "discount": ((), "float32"),
        }

    def require(self, other: "Spaces", whose: str) -> None:
        """Refuses an environment whose spaces are not these."""
        ours, theirs = ({p.name: p for p in s.parts} | {"action": s.actions} for s in (self, other))
        for name in [*ours, *theirs]:
            expected, got = (_brief(side.get(name)) for side in (ours, theirs))
            if expected != got:
                raise InputError(f"The environment's {name} is {got}, but {whose} has {expected}.")


def parts_of(space: Any, aux_keys: Sequence[str] = ()) -> Iterator[Part]:
    for path, leaf in leaves(space, aux_keys):
        common = {
            "name": ".".join(map(str, ("obs", *path))),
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
    for path, leaf in _members(space):
        if isinstance(
            leaf, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        ):
            yield path, leaf
        elif not _is_aux(path, aux_keys):
            key = ".".join(map(str, path))
            raise InputError(
                f"{'.'.join(map(str, ('obs', *path)))} is a {_type_name(leaf)}, which is not "
                "supported: a replay row has a fixed size. "
                + (f"Leave it out with env.aux_keys=[{key!r}], or turn" if path else "Turn")
                + " it into Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary with "
                "env.wrappers."
            )


def _members(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = (
            space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        )
        for key, member in members:
            yield from _members(member, (*path, key))
    else:
        yield path, space


def _is_aux(path: tuple[str | int, ...], aux_keys: Sequence[str]) -> bool:
    return any(f"{'.'.join(map(str, path))}.".startswith(f"{key}.") for key in aux_keys)


def refuse_where(
    wrong: NDArray[np.bool_], values: NDArray[Any], count: int | None, what: str, expected: str
) -> None:
    """Names the first instance with a wrong value, if there is one."""
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        instance = "" if count is None else f" in instance {place[0]}"
        value = "NaN" if np.isnan(values[place]) else values[place]
        raise InputError(f"{what} is {value}{instance}; expected {expected}.")


def _actions_of(space: Any) -> Actions:
    if isinstance(space, spaces.Discrete):
        start, count = int(space.start), int(space.n)
        return Actions(discrete=True, shape=(), dtype="int64", start=start, count=count)
    if not isinstance(space, spaces.Box):
        raise InputError(
            f"The action space is a {_type_name(space)}; only Gymnasium's Discrete and Box are "
            "supported. Wrap the environment to turn one of those into its actions."
        )
    if space.dtype is None or space.dtype.kind != "f":
        raise InputError(f"A Box of actions must hold floats; got {space}. Use Discrete instead.")
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    if max(map(abs, low + high)) > 1e30:
        raise InputError(
            f"Actions are scaled to their bounds, so those must be finite; got {space}."
        )
    return Actions(discrete=False, shape=space.shape, dtype=space.dtype.name, low=low, high=high)


def nest(entries: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    """The values in dicts and tuples, each at its path."""
    if not entries[0][0]:
        return entries[0][1]
    groups: dict[str | int, list[tuple[tuple[str | int, ...], Any]]] = {}
    for path, value in entries:
        groups.setdefault(path[0], []).append((path[1:], value))
    nested = {key: nest(group) for key, group in groups.items()}
    return tuple(nested.values()) if list(nested) == list(range(len(nested))) else nested


def _type_name(space: Any) -> str:
    package = type(space).__module__.split(".")[0]
    return type(space).__name__ if package == "gymnasium" else f"{package}.{type(space).__name__}"


def _brief(description: BaseModel | None) -> str:
    if description is None:
        return "absent"
    # What was read off the values is no part of the space.
    left_out = {"name", "path", "pixels", "peak"}
    return str(description.model_dump(exclude=left_out, exclude_defaults=True))
