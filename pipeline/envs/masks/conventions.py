"""Knows where other libraries keep an action mask: in an observation, in `info` or in a method.

A convention with one meaning is read. One that libraries use in different ways is refused by name,
since ignoring it would let forbidden actions be taken.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.arrays import as_array
from replayflow.pipeline.spaces.masks import INFO_MASK

PLURAL = "action_masks"
"""The name of sb3-contrib's method, which simulators also use as a key."""
OPT_OUT = "If no action is to be masked, set env.find_masks=false."

_TIANSHOU = {"obs", "mask", "agent_id"}
# These hold flags in some libraries and action numbers in others, or may be no mask at all.
_AMBIGUOUS_KEYS = (
    *("mask", "legal_actions", "legal_moves", "valid_actions", "avail_actions"),
    *("available_actions", "legal_action_mask", "legal_actions_mask", "valid_action_mask"),
)
_AMBIGUOUS_ATTRIBUTES = [
    prefix + name
    for name in (INFO_MASK, PLURAL, *_AMBIGUOUS_KEYS)
    for prefix in ("", "get_")
    if prefix + name not in ("mask", PLURAL)
]


class MaskSource(NamedTuple):
    """A place that holds the mask: its name for messages, and a function that reads it."""

    name: str
    read: Callable[[Any, Mapping[str, Any]], Any]
    """Takes an observation and its info. It gives None if the mask is not there."""


def names_a_mask(key: Any) -> bool:
    """Whether some library keeps a mask under `key`."""
    return key in (INFO_MASK, PLURAL, *_AMBIGUOUS_KEYS)


def is_masked(obs: Any, info: Mapping[str, Any]) -> bool:
    """Whether the mask is under `action_mask`, so that no other place needs to be searched."""
    return info.get(INFO_MASK) is not None or (isinstance(obs, Mapping) and INFO_MASK in obs)


def mask_key(keys: Any) -> str | None:
    """The key of an observation that holds a mask by a convention with one meaning, or None."""
    if "mask" in keys and "obs" in keys and set(keys) <= _TIANSHOU:
        return "mask"
    return next((key for key in (INFO_MASK, PLURAL) if key in keys), None)


def source_in(actions: Actions, obs: Any, info: Mapping[str, Any]) -> MaskSource | None:
    """The place of the mask in one instance's observation or info, if it has one."""
    if info.get(PLURAL) is not None:
        return MaskSource(f"info[{PLURAL!r}]", lambda obs, info: info.get(PLURAL))
    key = mask_key(obs) if isinstance(obs, Mapping) else None
    if key is None or (key == "mask" and not _could_be_a_mask(actions, key, obs[key])):
        return None
    return MaskSource(f"obs[{key!r}]", lambda obs, info: obs[key])


def refuse_ambiguous_keys(actions: Actions, where: str, values: Any) -> None:
    """Refuses a key of an observation or an info that has both a mask's name and its form."""
    for name, key, value in _entries(where, values):
        if names_a_mask(key) and _could_be_a_mask(actions, key, value):
            raise _ambiguous(name)


def refuse_ambiguous_attributes(actions: Actions, env: Any) -> None:
    """Refuses a method, property or attribute of an environment with a mask's name and form.

    A plain attribute that allows every action is taken to be a constant.
    """
    for name in _AMBIGUOUS_ATTRIBUTES:
        value, call = None, ""
        with suppress(Exception):  # The attribute is missing, or needs arguments.
            value = getattr(env, name)
            value, call = (value(), "()") if callable(value) else (value, "")
        is_computed = call or isinstance(getattr(type(env), name, None), property)
        if _could_be_a_mask(actions, name, value) and (is_computed or _forbids(actions, value)):
            raise _ambiguous(f"{type(env).__name__}.{name}{call}")


def given_mask(
    actions: Actions, obs: Any, info: Mapping[str, Any], find_masks: bool, is_first: bool
) -> Any:
    """The mask of a step that an `Actor` is given, unless it is `obs["action_mask"]`, or None.

    Ambiguous keys are looked for only at an episode's start, which `is_first` marks.
    """
    if is_masked(obs, info) or not (find_masks and actions.choices):
        return info.get(INFO_MASK)
    if (source := source_in(actions, obs, info)) is not None:
        return source.read(obs, info)
    if is_first:
        refuse_ambiguous_keys(actions, "obs", obs)
        refuse_ambiguous_keys(actions, "info", info)
    return None


def _entries(where: str, values: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name, the key and the value of each entry in nested dicts."""
    for key, value in values.items() if isinstance(values, Mapping) else ():
        yield f"{where}[{key!r}]", key, value
        yield from _entries(f"{where}[{key!r}]", value)


def _could_be_a_mask(actions: Actions, name: str, value: Any) -> bool:
    """Whether `value` has a flag for each choice or member, or lists a Discrete's actions."""
    try:
        array = as_array(list(value) if isinstance(value, set) else value)
    except (ValueError, TypeError):
        return False
    if array.dtype.kind not in "biuf" or not (array.ndim and array.size):
        return False
    bits = sum(part.width for part in actions.discrete_parts if part.binary)
    fits = actions.picks or array.size in (sum(actions.choices), bits)
    if fits and np.isin(array, (0, 1, -np.inf)).all():
        return True
    if "mask" in name or actions.vector_shape or array.dtype.kind not in "iu" or array.ndim > 1:
        return False
    low, high = actions.parts[0].bounds()
    return bool(((low <= array) & (array <= high)).all())


def _forbids(actions: Actions, mask: Any) -> bool:
    """Whether `mask`, as flags or as a list of actions, leaves out a choice."""
    array = as_array(list(mask) if isinstance(mask, set) else mask)
    return not (array == 1).all() and len(np.unique(array)) < sum(actions.choices)


def _ambiguous(name: str) -> InputError:
    return InputError(
        f"{name} looks like an action mask, but is in no form that replayflow reads, so forbidden "
        f"actions would be taken. Give a flag for each choice as info[{INFO_MASK!r}], from reset "
        f"and step, or from a method {PLURAL}() of the environment or of a wrapper. {OPT_OUT}"
    )
