"""Checks recorded arrays against a run's spaces, and names the row of the first wrong value."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.schema import Field, Rows
from replayflow.pipeline.spaces.masks import allowed_indices, allows_an_action
from replayflow.pipeline.spaces.spaces import Spaces

FLAG = Field((), "bool")
WITHOUT_MASK = (
    "If it comes from a method such as action_masks(), env.find_masks=false trains without it."
)
"""The advice for data that lacks the environment's action mask."""
ROUNDING = 1e-4
"""A continuous action may pass a bound by this share of its range. It is then clipped."""


def step_fields(spaces: Spaces) -> dict[str, Field]:
    """The fields of a single recorded step, which has the two flags in place of a discount."""
    fields = {name: Field(*field) for name, field in spaces.row_schema().items()}
    del fields["discount"]
    return fields | {"terminated": FLAG, "truncated": FLAG}


def check_shape(what: str, shape: tuple[int, ...], dtype: np.dtype[Any], field: Field) -> None:
    """Refuses an array that cannot hold rows of `field`.

    `shape` has the rows first. A field of one number may come with or without an axis of its own.
    """
    if dtype.kind not in "biuf":
        raise InputError(f"{what} has dtype {dtype}; expected numbers.")
    if not shape or not (shape[1:] == field.shape or {shape[1:], field.shape} == {(), (1,)}):
        expected = ", ".join(map(str, ("rows", *field.shape)))
        raise InputError(f"{what} has shape {shape}; expected ({expected}).")


class BlockCheck:
    """Checks one block of rows from `source`. `place` says where in the file a row is."""

    def __init__(self, source: object, place: Callable[[int], str]) -> None:
        self._source, self._place = source, place

    def cast(self, name: str, values: NDArray[Any], field: Field) -> NDArray[Any]:
        """`values` in the field's shape and dtype, if they are finite and survive the cast."""
        values = values.reshape(len(values), *field.shape)
        self.refuse(name, ~np.isfinite(values), values, "a finite number")
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(field.dtype)
        lost = ~np.isfinite(cast) if cast.dtype.kind == "f" else cast != values
        self.refuse(name, lost, values, f"a value that fits {field.dtype}")
        return cast

    def transitions(self, rows: Rows, spaces: Spaces, goes_on: NDArray[np.bool_]) -> None:
        """Refuses values outside the spaces or masks, and clips actions that rounding has moved.

        `goes_on` marks the rows that do not terminate. Only their next observation needs a legal
        action.
        """
        for part in spaces.parts:
            if (allowed_values := part.allowed_values) is not None and not part.aux:
                for name in (part.name, f"next_{part.name}"):
                    self.bound(name, rows, *np.reshape(allowed_values, (2, *part.shape)))
        actions = spaces.actions
        for action in actions.parts:
            low, high = action.bounds()
            if (values := rows[action.name]).dtype.kind == "f":
                clipped = values.clip(low, high)
                is_near = np.abs(values - clipped) <= ROUNDING * (high - low) + np.spacing(
                    abs(clipped)
                )
                rows[action.name] = np.where(is_near, clipped, values)
            self.bound(action.name, rows, low, high)
        if (legal := spaces.legal(rows, np)) is not None:
            allowed, mask = allowed_indices(actions, legal, actions.to_agent(rows)), spaces.mask
            for action in actions.discrete_parts:
                own, allowed = np.split(allowed, [action.width], axis=1)
                values = rows[action.name].reshape(own.shape)
                self.refuse(action.name, ~own, values, f"one that {mask or actions.picks} allows")
            legal = spaces.legal({p.name: rows[f"next_{p.name}"] for p in spaces.inputs}, np)
            stuck = ~allows_an_action(actions, legal) & goes_on
            self.refuse(f"next_{mask}", stuck, np.zeros(len(stuck), int), "a legal action")

    def bound(self, name: str, rows: Rows, low: Any, high: Any) -> None:
        """Refuses a value of the field `name` that is below `low` or above `high`."""
        values = rows[name]
        self.refuse(name, (values < low) | (values > high), values, f"from {low} to {high}")

    def refuse(
        self, name: str, wrong: NDArray[np.bool_], values: NDArray[Any], expected: str
    ) -> None:
        """Raises an error for the first of `values` that is `wrong`, if there is one."""
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            value = "NaN" if np.isnan(values[place]) else values[place]
            raise InputError(
                f"{self._source}: {name} is {value} in {self._place(int(place[0]))}; "
                f"expected {expected}."
            )
