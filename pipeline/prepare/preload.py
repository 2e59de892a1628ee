"""Reads recorded transitions from an `.npz` file, checking each row against the run's spaces."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.envs.masks import INFO_MASK, allows_an_action
from pipeline.envs.spaces import Spaces
from pipeline.errors import InputError
from pipeline.replay.npz import StoredArray, open_npz
from pipeline.replay.scanning import block_rows
from pipeline.replay.schema import Field, Rows, read_schema
from pipeline.runs.record import Record

_OPTIONAL = {
    "terminated": Field((), "bool"),
    "truncated": Field((), "bool"),
    "priority": Field((), "float64"),
}
_OTHER_END_FLAGS = {"done", "dones", "terminal", "terminals", "terminations", "is_terminal"}


def read_transitions(path: Path, record: Record) -> Iterator[tuple[Rows, NDArray[Any] | None]]:
    """Blocks of replay rows, with their priorities if the file has them.

    A file of one-step arrays gives one-step rows, so the order of its rows does not matter.
    """
    with open_npz(path) as arrays:
        agent, spaces = record.config.agent, _spaces_in(arrays, record)
        schema = read_schema(spaces.row_schema())
        fields = _fields(schema, arrays)
        count = _count_rows(path, arrays, fields)
        as_saved = {
            name: field._replace(dtype=arrays[name].dtype.name) for name, field in fields.items()
        }
        step = min(block_rows(fields), block_rows(as_saved))
        for first in range(0, count, step):
            block = _Block(path, first)
            rows = {
                name: block.cast(name, arrays[name].read(step), field)
                for name, field in fields.items()
            }
            if "discount" not in rows:
                rows["discount"] = np.full(len(rows["reward"]), agent.gamma, np.float32)
                if agent.clip_rewards:
                    rows["reward"] = rows["reward"].clip(-1, 1)
            if "terminated" in rows:
                rows["discount"] *= ~rows["terminated"]
            block.check(rows, spaces, agent.gamma)
            yield {name: rows[name] for name in schema}, rows.get("priority")


def count_transitions(path: Path, record: Record) -> int:
    with open_npz(path) as arrays:
        schema = read_schema(_spaces_in(arrays, record).row_schema())
        return _count_rows(path, arrays, _fields(schema, arrays))


def _spaces_in(arrays: Mapping[str, StoredArray], record: Record) -> Spaces:
    """For an `ExternalEnv`, masks are optional."""
    is_unmasked = record.config.env.external and INFO_MASK not in arrays
    return record.spaces.without_info_mask() if is_unmasked else record.spaces


def _fields(schema: Mapping[str, Field], arrays: Mapping[str, StoredArray]) -> dict[str, Field]:
    fields = dict(schema)
    if "discount" not in arrays:
        del fields["discount"]
    # Beside a `done`, a `discount` is likely to be gamma for every row, the last ones too.
    if "discount" not in arrays or _OTHER_END_FLAGS & arrays.keys():
        fields["terminated"] = _OPTIONAL["terminated"]
    return fields | {name: field for name, field in _OPTIONAL.items() if name in arrays}


def _count_rows(path: Path, arrays: Mapping[str, StoredArray], fields: Mapping[str, Field]) -> int:
    for name, field in fields.items():
        if name not in arrays:
            raise InputError(
                f"{path} has no array {name!r}. It has: {', '.join(arrays) or 'none'}."
            )
        array, first = arrays[name], next(iter(fields))
        if array.dtype.kind not in "biuf":
            raise InputError(f"{path}: {name} has dtype {array.dtype}; expected numbers.")
        one_number = {array.shape[1:], field.shape} == {(), (1,)}
        if not array.shape or not (array.shape[1:] == field.shape or one_number):
            expected = ", ".join(map(str, ("rows", *field.shape)))
            raise InputError(f"{path}: {name} has shape {array.shape}; expected ({expected}).")
        count = arrays[first].shape[0]
        if array.shape[0] != count:
            raise InputError(
                f"{path}: {name} has {array.shape[0]:,} rows, but {first} has {count:,}."
            )
    if count == 0:
        raise InputError(f"{path} has no rows.")
    return int(count)


class _Block:
    """Checks the rows from `first` on, and names a bad one by its row in the file."""

    def __init__(self, path: Path, first: int) -> None:
        self._path, self._first = path, first

    def cast(self, name: str, values: NDArray[Any], field: Field) -> NDArray[Any]:
        values = values.reshape(len(values), *field.shape)
        self._refuse(name, ~np.isfinite(values), values, "a finite number")
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(field.dtype)
        lost = ~np.isfinite(cast) if cast.dtype.kind == "f" else cast != values
        self._refuse(name, lost, values, f"a value that fits {field.dtype}")
        return cast

    def check(self, rows: Rows, spaces: Spaces, gamma: float) -> None:
        for part in spaces.parts:
            if part.kind == "discrete" and not part.aux:
                low = np.reshape(part.starts, part.shape)
                for name in (part.name, f"next_{part.name}"):
                    self._bound(name, rows, low, low + np.reshape(part.sizes, part.shape) - 1)
        actions = spaces.actions
        for action in actions.parts:
            self._bound(action.name, rows, *action.bounds())
        for name, most in (("discount", 1), ("priority", np.inf)):
            if name in rows:
                self._bound(name, rows, 0, most)
        discount = rows["discount"]
        if gamma < 1:
            expected = "gamma^k after k steps. For one-step rows, give `terminated` in its place"
            self._refuse("discount", discount == 1, discount, expected)
        if spaces.mask is not None:
            picks = actions.picks(actions.to_agent(rows))
            allowed = np.take_along_axis(spaces.legal(rows, np), picks, 1)
            for action in actions.choice_parts:
                own, allowed = np.split(allowed, [action.width], axis=1)
                values = rows[action.name].reshape(own.shape)
                self._refuse(action.name, ~own, values, f"one that {spaces.mask} allows")
            legal = spaces.legal({p.name: rows[f"next_{p.name}"] for p in spaces.mask_parts}, np)
            stuck = ~allows_an_action(actions, legal) & (discount > 0)
            self._refuse(f"next_{spaces.mask}", stuck, np.zeros(len(stuck), int), "a legal action")

    def _bound(self, name: str, rows: Rows, low: Any, high: Any) -> None:
        values = rows[name]
        self._refuse(name, (values < low) | (values > high), values, f"from {low} to {high}")

    def _refuse(
        self, name: str, wrong: NDArray[np.bool_], values: NDArray[Any], expected: str
    ) -> None:
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            value = "NaN" if np.isnan(values[place]) else values[place]
            raise InputError(
                f"{self._path}: {name} is {value} in row {self._first + place[0]}; "
                f"expected {expected}."
            )
