"""Describes a row as named numpy fields, and checks that users' rows fit them."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError, suggestion

Rows = dict[str, NDArray[Any]]
"""A number of rows, as one array for each field, with the rows along the first axis."""


class Field(NamedTuple):
    """The shape and the dtype of one field of a single row."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def join(parts: Sequence[Rows]) -> Rows:
    """Concatenates the rows of `parts`, which all have the same fields."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def row_bytes(fields: Mapping[str, Field]) -> int:
    """The bytes that one row takes as arrays, before any compression."""
    return sum(field.nbytes for field in fields.values())


def read_schema(schema: Mapping[str, Any]) -> dict[str, Field]:
    """Checks a user's schema, which is `{name: (shape, dtype)}`, and returns its fields."""
    if not (isinstance(schema, Mapping) and schema):
        raise InputError('A schema maps names to (shape, dtype), as in {"obs": ((4,), "float32")}.')
    fields = {name: _read_field(name, spec) for name, spec in schema.items()}
    if (size := row_bytes(fields)) > limits.ROW_BYTES:
        raise InputError(f"A row takes {size:,} bytes; the limit is {limits.ROW_BYTES:,}.")
    return fields


def _read_field(name: str, spec: Any) -> Field:
    if not (isinstance(name, str) and name.isprintable() and name):
        raise InputError(f"A field's name must be printable text; got {name!r}.")
    try:
        sizes, kind = spec
        shape = tuple(map(operator.index, sizes if np.iterable(sizes) else [sizes]))
        dtype = np.dtype(kind)
    except (TypeError, ValueError):
        raise InputError(f"Field {name!r}: expected (shape, dtype), got {spec!r}.") from None
    if min(shape, default=1) < 1:
        raise InputError(f"Field {name!r}: every size must be 1 or more; got {shape}.")
    if dtype.kind not in "biufc":
        raise InputError(f"Field {name!r}: expected a numeric or bool dtype, got {dtype}.")
    return Field(shape, dtype.name)


def conform(fields: Mapping[str, Field], rows: Mapping[str, ArrayLike]) -> Rows:
    """Checks `rows` against `fields`, and returns them as arrays of the fields' dtypes.

    A single row may come without a batch axis, and is given one.
    """
    if not isinstance(rows, Mapping):
        raise InputError(
            f"Expected a dict of the fields {list(fields)}, got {type(rows).__name__}."
        )
    for name in rows.keys() - fields.keys():
        raise InputError(f"Unknown field {name!r}.{suggestion(str(name), fields)}")
    for name in fields.keys() - rows.keys():
        raise InputError(f"Field {name!r} is missing.")
    arrays = {name: convert(name, rows[name], field.dtype) for name, field in fields.items()}
    if all(arrays[name].shape == field.shape for name, field in fields.items()):
        return {name: array[None] for name, array in arrays.items()}
    for name, array in arrays.items():
        shape = fields[name].shape
        if array.shape[1:] != shape and array.shape != shape:
            raise InputError(
                f"Field {name!r}: expected shape {shape}, or that with a batch axis first; "
                f"got {array.shape}."
            )
    counts = {
        name: array.shape[: array.ndim - len(fields[name].shape)] for name, array in arrays.items()
    }
    if len(set(counts.values())) > 1:
        told = ", ".join(f"{k!r} has {n[0] if n else 'no batch axis'}" for k, n in counts.items())
        raise InputError(f"The fields differ in their number of rows: {told}.")
    return arrays


def convert(name: str, values: ArrayLike, dtype: str) -> NDArray[Any]:
    """Casts the field `name` to `dtype`. It refuses to lose more than a float's rounding."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Field {name!r}: expected an array of {dtype} ({error})") from None
    if array.dtype == dtype:
        return array
    whole = array.dtype.kind in "iu" and np.dtype(dtype).kind in "iu"
    if not (whole or array.size == 0 or np.can_cast(array.dtype, dtype, "same_kind")):
        raise InputError(f"Field {name!r}: expected dtype {dtype}, got {array.dtype}.")
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    lost = cast != array if whole else np.isinf(cast) & ~np.isinf(array)
    if lost.any():
        raise InputError(f"Field {name!r}: the value {array[lost][0]} does not fit {dtype}.")
    return cast
