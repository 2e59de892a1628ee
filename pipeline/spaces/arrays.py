"""Checks the arrays that a simulator or a user's program hands over."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor."""
    return hasattr(value, "detach")


def as_array(value: Any) -> NDArray[Any]:
    """`value` as a numpy array.

    It may be a tensor that is on any device, needs gradients, or has a float type that numpy lacks.
    """
    if type(value) is np.ndarray:
        return value
    if is_tensor(value):
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).numpy(force=True)
    return np.asarray(value)


Arrays = Mapping[str, NDArray[Any]]
"""Arrays by name, all with the same first axis, such as the fields of some rows."""


def checked_array(
    values: Any, shape: tuple[int, ...], dtype: str, what: str, count: int | None = None
) -> NDArray[Any]:
    """A copy of `values` as `dtype`, if they are finite, survive the cast and have this `shape`.

    With a `count`, they are the values of so many instances, along a batch axis before `shape`.
    `what` names them in errors, as in `step: reward`.
    """
    try:
        array = as_array(values)
    except (ValueError, TypeError):
        raise InputError(f"{what} is not one array of numbers.") from None
    shape = shape if count is None else (count, *shape)
    if array.shape != shape:
        is_transposed = count is not None and sorted(array.shape) == sorted(shape)
        raise InputError(
            f"{what} has shape {array.shape}; expected {shape}."
            + (" The batch axis comes first." if is_transposed else "")
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} has dtype {array.dtype}; expected {dtype}.")
    if array.dtype == dtype:
        copy = array.copy()
    else:
        with np.errstate(all="ignore"):  # A value that the cast spoils gets an error below.
            copy = array.astype(dtype)
    if copy.dtype.kind == "f":
        if np.count_nonzero(finite := np.isfinite(copy)) < copy.size:
            refuse_where(~finite, array, count, what, f"finite {dtype} values")
    elif array.dtype != copy.dtype:
        refuse_where(copy != array, array, count, what, dtype)
    return copy


def refuse_where(
    wrong: NDArray[np.bool_], values: NDArray[Any], count: int | None, what: str, expected: str
) -> None:
    """Raises if any of `values` is `wrong`. With a `count` of instances, it names the first."""
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        instance = "" if count is None else f" in instance {place[0]}"
        value = "NaN" if np.isnan(values[place]) else values[place]
        raise InputError(f"{what} is {value}{instance}; expected {expected}.")


def one_number(what: str, value: Any) -> Any:
    """The Python number in `value`, which may be an array or a tensor of one element."""
    array = as_array(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{what} is {value!r}; expected one number.")
    return array.item()
