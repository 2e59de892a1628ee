"""Reads a vector environment's `info`, and the outcome of an episode.

Gymnasium pads a key's absent values with 0, and marks the present ones in `_key`.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Outcome(IntEnum):
    """The values of `done_reason`."""

    FAILURE = 0
    TIMEOUT = 1
    SUCCESS = 2


def reported(info: Mapping[str, Any], key: str, instance: int) -> Any:
    """What `instance` gave for `key`, or None."""
    present = info.get(f"_{key}")
    if key not in info or (present is not None and not present[instance]):
        return None
    values = info[key]
    if isinstance(values, Mapping):
        return instance_info(values, instance)
    return values[instance] if isinstance(values, list) or np.ndim(values) else values


def instance_info(info: Mapping[str, Any], instance: int) -> dict[str, Any]:
    """The info of one instance, as an ordinary environment would give it."""
    keys = [key for key in info if not (key.startswith("_") and key[1:] in info)]
    return {key: value for key in keys if (value := reported(info, key, instance)) is not None}


def select_info(info: Mapping[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    """The same info, marked as present for the masked instances only."""
    selected = {}
    for key, values in info.items():
        if isinstance(values, Mapping):
            selected[key] = select_info(values, mask)
        else:
            selected[key] = values & mask if key.startswith("_") else values
    return selected


def keep_instances(info: Mapping[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    """The info with its arrays cut down to the masked instances."""
    kept = dict(info)
    for key, values in info.items():
        if isinstance(values, Mapping):
            kept[key] = keep_instances(values, mask)
        elif isinstance(values, np.ndarray) and values.shape[:1] == mask.shape:
            kept[key] = values[mask]
    return kept


def read_outcome(done_reason: Any, aux: Any, is_success: Any, terminated: bool) -> Outcome | None:
    """The outcome that an episode's last step reports, if it reports one."""
    for reason in (done_reason, aux):
        if reason is not None and np.size(reason) == 1 and np.ravel(reason)[0] in tuple(Outcome):
            return Outcome(int(np.ravel(reason)[0]))
    if is_success is None:
        return None
    if np.all(is_success):
        return Outcome.SUCCESS
    return Outcome.FAILURE if terminated else Outcome.TIMEOUT
