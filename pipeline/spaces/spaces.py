"""An environment's spaces as flat, named arrays, in a form that can be stored as JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.spaces.actions import Actions, ContinuousPart
from replayflow.pipeline.spaces.masks import INFO_MASK, OBS_MASK, flat_mask, mask_columns
from replayflow.pipeline.spaces.nesting import ARRAY_SPACES, Path, dotted, members, nest, type_name
from replayflow.pipeline.spaces.observations import (
    AnyPart,
    BinaryPart,
    GridPart,
    StoredPart,
    part_class_of,
)
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart, is_member

Observations = dict[str, NDArray[Any]]
"""One array for each part, with the instances along the first axis."""

_TOTAL_VARIANCE = 3
_PLAIN = EnvSettings()


class Spaces(BaseModel):
    """The parts of an environment's observation, its actions, and where its action mask is."""

    model_config = ConfigDict(frozen=True)

    parts: tuple[StoredPart, ...]
    actions: Actions
    mask: str | None
    """The name of the part, or of the key above the parts, that says which choices are legal."""
    standardized: dict[str, float]
    """The parts that `env.normalize_obs` standardizes, with the standard deviation that it gives
    their elements. A run's weights depend on this, so it is decided once and stored."""
    is_inferred: bool = False
    """Whether they were read off a table, which shows neither dtypes nor the actions' bounds."""

    @classmethod
    def of(cls, observation_space: Any, action_space: Any, settings: EnvSettings = _PLAIN) -> Self:
        """Reads Gymnasium's spaces, and refuses those that a run cannot take."""
        aux_keys = settings.aux_keys
        # The mask of a set's members is in their order, which no network may depend on.
        unseen = (*aux_keys, INFO_MASK) if settings.picks else aux_keys
        parts = tuple(parts_of(observation_space, unseen))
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
        mask = OBS_MASK if is_masked else None
        flags = {path for path, member in members(observation_space) if _holds_flags(member)}
        standardized = _standardized([part for part in parts if part.path not in flags])
        found = cls(parts=parts, actions=actions, mask=mask, standardized=standardized)
        if settings.picks:
            found = found._picking(settings.picks)
        # Reading a mask once refuses one that does not fit the actions.
        found._allowed({part.name: np.ones((1, *part.shape)) for part in found.mask_parts}, np)
        slots = settings.max_set_size or (settings.picks and actions.size)
        if settings.picks and mask and slots != actions.size:
            raise InputError(
                f"env.max_set_size must be {actions.size}, the length of {mask}; got {slots}. A "
                f"mask in info[{INFO_MASK!r}] may have any length."
            )
        return found.with_set_size(slots) if slots else found

    def _picking(self, key: str) -> Self:
        """These spaces with an action that picks a member of the set `key`, as in `env.picks`."""
        keys = {part.name.removeprefix("obs."): part.name for part in self.sets}
        if (name := keys.get(key)) is None:
            known = f"Its sets are: {', '.join(keys)}." if keys else "It has no Sequence of Boxes."
            raise InputError(f"env.picks: the observation has no set {key!r}. {known}")
        if self.actions.vector_shape:
            raise InputError("env.picks needs a Discrete action, which is the index of a member.")
        return self._replaced(actions=self.actions.picking(name, self.actions.size))

    def with_set_size(self, slots: int) -> Self:
        """These spaces with so many slots in each set, and in an action that picks and its mask."""
        parts = [p.with_slots(slots) if isinstance(p, SetPart) else p for p in self.parts]
        if not (name := self.actions.picks):
            return self._replaced(parts=parts)
        parts = [
            p.model_copy(update={"shape": (slots,)}) if p.name == self.mask else p for p in parts
        ]
        return self._replaced(parts=parts, actions=self.actions.picking(name, slots))

    def with_parts(self, parts: Sequence[AnyPart]) -> Self:
        """These spaces with `parts`, some of which have turned out to be of another kind."""
        measured = [p for p in parts if p.name in self.standardized or p not in self.parts]
        return self._replaced(parts=parts, standardized=_standardized(measured))

    def as_inferred(self) -> Self:
        return self._replaced(is_inferred=True)

    def for_new_logs(self) -> Self:
        """These spaces without the bounds that were inferred, which later logs may well pass."""
        parts = [
            p.unbounded() if self.is_inferred and isinstance(p, ContinuousPart) else p
            for p in self.actions.parts
        ]
        return self._replaced(actions=Actions(parts=parts))

    def lacks_mask_in(self, info: Mapping[str, Any]) -> bool:
        """Whether `info` has a mask for these actions, and these spaces have no mask yet."""
        return self.mask is None and bool(self.actions.choices) and INFO_MASK in info

    def with_info_mask(self) -> Self:
        """These spaces with one more part, which holds an action mask that comes in `info`."""
        shape = (sum(self.actions.choices),)
        mask = BinaryPart(name=INFO_MASK, path=(), shape=shape, dtype="bool", aux=True)
        return self._replaced(parts=(*self.parts, mask), mask=INFO_MASK)

    def without_info_mask(self) -> Self:
        """Undoes `with_info_mask`. Spaces that have no such mask stay as they are."""
        return self._replaced(parts=self.observed, mask=None) if self.mask == INFO_MASK else self

    def _replaced(self, **changes: Any) -> Self:
        # `model_copy` would bring the cached properties along, which the changes outdate.
        return type(self)(**{name: getattr(self, name) for name in Spaces.model_fields} | changes)

    @cached_property
    def observed(self) -> tuple[Part, ...]:
        """The parts of the observation itself, without a mask that comes in `info`."""
        return tuple(part for part in self.parts if part.name != INFO_MASK)

    @cached_property
    def inputs(self) -> tuple[Part, ...]:
        """The parts that a policy needs: those that its networks see, and the mask."""
        return tuple(part for part in self.parts if not part.aux or part in self.mask_parts)

    @cached_property
    def seen(self) -> tuple[Part, ...]:
        """The parts that go into a network, with the sets last."""
        arrays = (part for part in self.parts if not (part.aux or part in self.sets))
        return (*arrays, *self.sets)

    @property
    def has_images(self) -> bool:
        """Whether a row holds images, which take much of Redis's memory."""
        return any(part.is_image for part in self.parts)

    @cached_property
    def sets(self) -> tuple[SetPart, ...]:
        """The parts that are sets. All have the same number of slots."""
        return tuple(part for part in self.parts if isinstance(part, SetPart))

    @property
    def grids(self) -> list[GridPart]:
        """The parts that `agent.filters` applies to."""
        return [part for part in self.seen if isinstance(part, GridPart)]

    @cached_property
    def mask_parts(self) -> tuple[Part, ...]:
        """The parts that make up the action mask."""
        return tuple(part for part in self.parts if self.mask and _is_under(part.name, self.mask))

    def legal(self, obs: Mapping[str, Any], xp: ModuleType) -> Any:
        """Whether each choice is legal, as (batch, choices), or None if all always are.

        An action that picks needs a member to pick. If the set is empty, its one choice is the
        first. `xp` is numpy or torch, whichever the arrays of `obs` belong to.
        """
        allowed = self._allowed(obs, xp)
        if self.actions.picks is None:
            return allowed
        is_filled = is_member(obs[self.actions.picks])
        legal = is_filled if allowed is None else is_filled & allowed
        is_empty = ~is_filled.any(1)[:, None]
        return xp.concatenate([legal[:, :1] | is_empty, legal[:, 1:]], 1)

    def read_mask(self, given: Any, obs: Observations, instance: int, what: str) -> NDArray[Any]:
        """A flag for each choice, from the mask that was `given` for one instance of `obs`."""
        flags = flat_mask(self.actions, given, what)
        if self.actions.picks is None:
            return flags
        is_filled = is_member(obs[self.actions.picks][instance])
        if len(flags) < (count := np.count_nonzero(is_filled)):
            raise InputError(
                f"{what} has {len(flags)} flags; expected one for each of {count} members."
            )
        return np.pad(flags, (0, len(is_filled)))[: len(is_filled)]

    def _allowed(self, obs: Mapping[str, Any], xp: ModuleType) -> Any:
        """Whether the mask allows each choice, or None if there is no mask."""
        if self.mask is None:
            return None
        if self.mask_columns is None:
            # They are compared as floats, since older ONNX runtimes cannot compare small integers.
            return obs[self.mask] * 1.0 != 0
        flat = [obs[part.name].reshape(-1, math.prod(part.shape)) * 1.0 for part in self.mask_parts]
        columns, forbidding = self.mask_columns
        return xp.concatenate(flat, 1)[:, xp.asarray(columns)] != xp.asarray(forbidding) * 1.0

    @cached_property
    def mask_columns(self) -> tuple[list[int], list[int]] | None:
        """How to read the mask's parts, or None if it is one part with a flag for each choice."""
        shapes = {part.name: part.shape for part in self.mask_parts}
        if shapes == {self.mask: (sum(self.actions.choices),)}:
            return None
        return mask_columns(self.actions, {name: math.prod(s) for name, s in shapes.items()})

    def flatten(self, observation: Any, count: int | None, where: str) -> Observations:
        """Checked copies of the arrays in a nested observation, as `Part.batch` gives them."""
        return {p.name: p.batch(p.find(observation, where), count, where) for p in self.observed}

    def nest(self, observations: Observations) -> Any:
        """Undoes `flatten`."""
        return nest([(p.path, p.unbatch(observations[p.name])) for p in self.observed])

    def row_schema(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each field of a transition in the replay."""
        observation = {part.name: (part.shape, part.dtype) for part in self.parts}
        return {
            **observation,
            **{part.name: (part.shape, part.dtype) for part in self.actions.parts},
            "reward": ((), "float32"),
            **{f"next_{name}": field for name, field in observation.items()},
            "discount": ((), "float32"),
        }

    @property
    def padded_fields(self) -> list[str]:
        """The fields of a row that hold sets."""
        return [prefix + part.name for part in self.sets for prefix in ("", "next_")]

    def require(self, other: "Spaces", whose: str) -> None:
        """Refuses an environment whose spaces, `other`, are not these. `whose` names our side."""
        ours, theirs = self._declarations(), other._declarations()
        for name in [*ours, *theirs]:
            expected, got = (side.get(name, "absent") for side in (ours, theirs))
            if expected != got and not (self.is_inferred and _may_be_logged(expected, got, other)):
                raise InputError(f"The environment's {name} is {got}, but {whose} has {expected}.")

    def _declarations(self) -> dict[str, dict[str, Any]]:
        of_observation = {part.name: part.declaration() for part in self.parts}
        return of_observation | {part.name: part.declaration() for part in self.actions.parts}


def parts_of(space: Any, aux_keys: Sequence[str] = ()) -> Iterator[AnyPart]:
    """The parts of an observation space.

    A member that is no array, such as text or a set, is left out if it is under one of `aux_keys`.
    Any other that is of no supported kind is refused.
    """
    for path, member in members(space):
        is_aux = _is_aux(path, aux_keys)
        if is_aux and not isinstance(member, ARRAY_SPACES):
            continue
        if (kind := part_class_of(member)) is not None:
            yield kind.of(member, path, is_aux)
        else:
            key = ".".join(map(str, path))
            raise InputError(
                f"{dotted('obs', path)} is a {type_name(member)}, which is not "
                "supported. "
                + (f"Leave it out with env.aux_keys=[{key!r}], or turn" if path else "Turn")
                + " it into Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, or a "
                "Sequence of Boxes, with env.wrappers."
            )


def leaves(space: Any, aux_keys: Sequence[str] = ()) -> list[tuple[Path, Any]]:
    """The path and the Gymnasium space of each of `parts_of(space, aux_keys)`."""
    by_path = dict(members(space))
    return [(part.path, by_path[part.path]) for part in parts_of(space, aux_keys)]


def _may_be_logged(inferred: Any, declared: Any, spaces: Spaces) -> bool:
    """Whether a part that was `inferred` from a table may be the one `declared` in `spaces`.

    Its floats may have any width, and the recorded actions need not have reached their bounds.
    """
    if "absent" in (inferred, declared) or not declared["dtype"].startswith("float"):
        return False
    if "low" in inferred and "low" in declared and not spaces.is_inferred:
        low, high = (np.float32(inferred[end]) for end in ("low", "high"))
        if inferred["shape"] != declared["shape"] or np.any(
            (low < np.float32(declared["low"])) | (high > np.float32(declared["high"]))
        ):
            return False
    free = dict.fromkeys(("dtype", "low", "high"))
    return bool(inferred | free == declared | free)


def _standardized(parts: Sequence[Part]) -> dict[str, float]:
    """Gives each element with a unit a variance of 1, or less if that would sum to over 3.

    Many such elements would otherwise drown out the action, beside which they enter a critic.
    """
    shapes = {part.name: part.statistics_shape for part in parts if not part.aux}
    counts = {name: math.prod(shape) for name, shape in shapes.items() if shape is not None}
    return dict.fromkeys(counts, min(1, math.sqrt(_TOTAL_VARIANCE / max(sum(counts.values()), 1))))


def _holds_flags(space: Any) -> bool:
    """Whether a space is a Box of whole numbers from 0 to 1. Such flags have no unit."""
    is_whole = isinstance(space, Box) and np.dtype(space.dtype).kind in "iu"
    return is_whole and bool((space.low == 0).all() and (space.high == 1).all())


def _is_aux(path: Path, aux_keys: Sequence[str]) -> bool:
    return any(_is_under(".".join(map(str, path)), key) for key in aux_keys)


def _is_under(name: str, key: str) -> bool:
    """Whether a dotted name is `key`, or lies inside it."""
    return f"{name}.".startswith(f"{key}.")
