"""Reads a vector environment's `info`, and the outcome of an episode.

Gymnasium batches an info key by key. It pads the values of instances that lack a key with 0, and
marks those that have it in a second key, `_key`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.spaces.arrays import as_array, is_tensor

SUCCESS_KEYS = ("is_success", "success")
OUTCOME_KEYS = ("done_reason", *SUCCESS_KEYS)
OWN_INFO = "replayflow_own_info"
"""The key under which a single environment hands its whole info through a vector's."""
_NOT_DONE = -1


class Outcome(IntEnum):
    """How an episode ended. The numbers are the values of `info["done_reason"]`."""

    FAILURE = 0
    TIMEOUT = 1
    SUCCESS = 2


def reported(info: Mapping[str, Any], key: str, instance: int) -> Any:
    """The value that `instance` gave for `key` in a batched info, or None if it gave none."""
    present = info.get(f"_{key}")
    if key not in info or (present is not None and not present[instance]):
        return None
    values = info[key]
    if isinstance(values, Mapping):
        return instance_info(values, instance)
    if is_tuple_of_batches(values):
        return tuple(reported({key: one}, key, instance) for one in values)
    value = values[instance] if isinstance(values, list) or np.ndim(values) else values
    return as_array(value) if is_tensor(value) else value


def is_tuple_of_batches(values: Any) -> bool:
    """Whether `values` is a tuple that was batched member by member, as Gymnasium does with the
    mask of a joint action.
    """
    return isinstance(values, tuple) and any(isinstance(one, tuple | np.ndarray) for one in values)


def instance_info(info: Mapping[str, Any], instance: int) -> dict[str, Any]:
    """The info of one instance, as an ordinary environment would give it."""
    marks = {f"_{key}" for key in info}
    keys = [key for key in info if key not in marks]
    return {key: value for key in keys if (value := reported(info, key, instance)) is not None}


@dataclass(slots=True)
class Sealed:
    """Wraps one instance's info so that Gymnasium batches it as one object, since it cannot batch
    every dict.
    """

    info: Mapping[str, Any]


def snapshot(value: Any) -> Any:
    """A copy of an info's dicts, lists and arrays, which the simulator may overwrite later."""
    if isinstance(value, dict):
        return {key: snapshot(inner) for key, inner in value.items()}
    return value.copy() if isinstance(value, np.ndarray | list) else value


def batchable(value: Any, is_ragged: bool) -> Any:
    """An info's value in a form that Gymnasium batches without loss: integers become floats.

    A vector's info takes each key's dtype from the first instance, so a 0 there would cut a 0.9 of
    another down to 0. It takes an array's shape from there too, so one that `is_ragged`, as a
    value for each member of a set is, becomes a list.
    """
    if is_tensor(value):
        value = as_array(value)[()]
    if is_ragged and isinstance(value, Mapping):
        return {key: batchable(inner, is_ragged) for key, inner in value.items()}
    if is_ragged and isinstance(value, np.ndarray) and value.ndim:
        return value.tolist()
    return float(value) if isinstance(value, int | np.integer | np.bool_) else value


def select_info(info: Mapping[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    """The same info, marked as present for the masked instances only."""
    selected = {}
    for key, values in info.items():
        if isinstance(values, Mapping):
            selected[key] = select_info(values, mask)
        else:
            selected[key] = values & mask if str(key).startswith("_") else values
    return selected


def keep_instances(info: Mapping[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    """The info with its arrays cut down to the masked instances."""
    kept = dict(info)
    for key, values in info.items():
        if isinstance(values, Mapping):
            kept[key] = keep_instances(values, mask)
        elif getattr(values, "shape", ())[:1] == mask.shape:
            kept[key] = as_array(values)[mask]
    return kept


class OutcomeReader:
    """Reads the outcome of each episode, and remembers which instances report outcomes at all."""

    def __init__(self) -> None:
        self._reporting: set[int] = set()

    def read(
        self, instance: int, info: Mapping[str, Any], aux: Any, terminated: bool
    ) -> Outcome | None:
        """The outcome of an episode that has just ended, or None if the simulator tells none.

        `info` is the instance's own at the last step, and `aux` is its `obs["aux"]`.
        """
        outcome = _reported_outcome(info, aux, terminated)
        if outcome is not None:
            self._reporting.add(instance)
        # A simulator is not told of a time limit that is imposed on it, so it cannot report one.
        elif not terminated and instance in self._reporting:
            return Outcome.TIMEOUT
        return outcome


def _reported_outcome(info: Mapping[str, Any], aux: Any, terminated: bool) -> Outcome | None:
    """The outcome by `done_reason`, else by a success flag, else by `aux`.

    `aux` comes last, since it may hold anything.
    """
    done_reason, *flags = map(info.get, OUTCOME_KEYS)
    is_success = next((flag for flag in flags if flag is not None), None)
    outcome = _from_reason(done_reason, terminated)
    if outcome is not None or is_success is None:
        return _from_reason(aux, terminated) if outcome is None else outcome
    if np.all(is_success):
        return Outcome.SUCCESS
    return Outcome.FAILURE if terminated else Outcome.TIMEOUT


def _from_reason(reason: Any, terminated: bool) -> Outcome | None:
    if reason is None or np.size(reason) != 1:
        return None
    value = np.ravel(reason)[0]
    if isinstance(value, str):
        return Outcome.__members__.get(value.upper())
    if value == _NOT_DONE and not terminated:
        return Outcome.TIMEOUT
    return Outcome(int(value)) if value in tuple(Outcome) else None
