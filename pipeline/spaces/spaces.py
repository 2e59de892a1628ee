"""An environment's spaces as flat, named arrays, in a form that can be stored as JSON."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.errors import InputError, suggestion
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.masks import INFO_MASK, OBS_MASK, mask_columns
from replayflow.pipeline.spaces.nesting import Path, dotted, members, nest, type_name
from replayflow.pipeline.spaces.observations import (
    AnyPart,
    BinaryPart,
    GridPart,
    Part,
    StoredPart,
    part_class_of,
)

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

    @classmethod
    def of(cls, observation_space: Any, action_space: Any, settings: EnvSettings = _PLAIN) -> Self:
        """Reads Gymnasium's spaces, and refuses those that a run cannot take."""
        aux_keys = settings.aux_keys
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
        mask = OBS_MASK if is_masked else None
        found = cls(parts=parts, actions=actions, mask=mask, standardized=_standardized(parts))
        # Reading a mask once refuses one that does not fit the actions.
        found.legal({part.name: np.ones((1, *part.shape)) for part in found.mask_parts}, np)
        return found

    def with_parts(self, parts: Sequence[AnyPart]) -> Self:
        """These spaces with `parts`, some of which have turned out to be of another kind."""
        return self._replaced(parts=parts, standardized=_standardized(parts))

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
        """The parts that go into a network."""
        return tuple(part for part in self.parts if not part.aux)

    @property
    def has_images(self) -> bool:
        """Whether a row holds images, which take much of Redis's memory."""
        return any(part.is_image for part in self.parts)

    @property
    def grids(self) -> list[GridPart]:
        """The parts that `agent.filters` applies to."""
        return [part for part in self.seen if isinstance(part, GridPart)]

    @cached_property
    def mask_parts(self) -> tuple[Part, ...]:
        """The parts that make up the action mask."""
        return tuple(part for part in self.parts if self.mask and _is_under(part.name, self.mask))

    def legal(self, obs: Mapping[str, Any], xp: ModuleType) -> Any:
        """Whether each choice is legal, as (batch, choices), or None if there is no mask.

        `xp` is numpy or torch, whichever the arrays of `obs` belong to.
        """
        if self.mask is None:
            return None
        if self._mask_columns is None:
            # They are compared as floats, since older ONNX runtimes cannot compare small integers.
            return obs[self.mask] * 1.0 != 0
        flat = [obs[part.name].reshape(-1, math.prod(part.shape)) * 1.0 for part in self.mask_parts]
        columns, forbidding = self._mask_columns
        return xp.concatenate(flat, 1)[:, xp.asarray(columns)] != xp.asarray(forbidding) * 1.0

    @cached_property
    def _mask_columns(self) -> tuple[list[int], list[int]] | None:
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
        return nest([(part.path, observations[part.name]) for part in self.observed])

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

    def require(self, other: "Spaces", whose: str) -> None:
        """Refuses an environment whose spaces, `other`, are not these. `whose` names our side."""
        ours, theirs = self._declarations(), other._declarations()
        for name in [*ours, *theirs]:
            expected, got = (side.get(name, "absent") for side in (ours, theirs))
            if expected != got:
                raise InputError(f"The environment's {name} is {got}, but {whose} has {expected}.")

    def _declarations(self) -> dict[str, dict[str, Any]]:
        of_observation = {part.name: part.declaration() for part in self.parts}
        return of_observation | {part.name: part.declaration() for part in self.actions.parts}


def parts_of(space: Any, aux_keys: Sequence[str] = ()) -> Iterator[AnyPart]:
    """The parts of an observation space.

    A member of no supported kind, such as text, is left out if it is under one of `aux_keys`, and
    is refused otherwise.
    """
    for path, member in members(space):
        if (kind := part_class_of(member)) is not None:
            yield kind.of(member, path, _is_aux(path, aux_keys))
        elif not _is_aux(path, aux_keys):
            key = ".".join(map(str, path))
            raise InputError(
                f"{dotted('obs', path)} is a {type_name(member)}, which is not "
                "supported: a replay row has a fixed size. "
                + (f"Leave it out with env.aux_keys=[{key!r}], or turn" if path else "Turn")
                + " it into Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary with "
                "env.wrappers."
            )


def leaves(space: Any, aux_keys: Sequence[str] = ()) -> list[tuple[Path, Any]]:
    """The path and the Gymnasium space of each of `parts_of(space, aux_keys)`."""
    by_path = dict(members(space))
    return [(part.path, by_path[part.path]) for part in parts_of(space, aux_keys)]


def _standardized(parts: Sequence[Part]) -> dict[str, float]:
    """Gives each element with a unit a variance of 1, or less if that would sum to over 3.

    Many such elements would otherwise drown out the action, beside which they enter a critic.
    """
    with_unit = [part for part in parts if part.has_unit and not part.aux]
    count = sum(math.prod(part.shape) for part in with_unit)
    std = min(1, math.sqrt(_TOTAL_VARIANCE / max(count, 1)))
    return {part.name: std for part in with_unit}


def _is_aux(path: Path, aux_keys: Sequence[str]) -> bool:
    return any(_is_under(".".join(map(str, path)), key) for key in aux_keys)


def _is_under(name: str, key: str) -> bool:
    """Whether a dotted name is `key`, or lies inside it."""
    return f"{name}.".startswith(f"{key}.")
