"""Converts between Gymnasium's nested Dicts and Tuples, and flat arrays with dotted names."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from replayflow.pipeline.errors import InputError

Path = tuple[str | int, ...]
"""The keys that lead to one array. A number is a place in a Tuple."""

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
"""Gymnasium's spaces whose values are each one array."""


def members(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside `space` that are no Dict or Tuple, each with its path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, member in inner:
            yield from members(member, (*path, key))
    else:
        yield path, space


def dotted(root: str, path: Path) -> str:
    """The name of the array at `path`, such as `obs.arm.0` for the root `obs`."""
    return ".".join(map(str, (root, *path)))


def find(value: Any, path: Path, what: str) -> Any:
    """The member of a nested `value` at `path`. `what` names it in the error if it is missing."""
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            got = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise InputError(f"{what} is missing; got {got}.") from None
    return value


def nest(entries: list[tuple[Path, Any]]) -> Any:
    """Builds the nested dicts and tuples that have each entry's value at its path."""
    if not entries[0][0]:
        return entries[0][1]
    groups: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, value in entries:
        groups.setdefault(path[0], []).append((path[1:], value))
    nested = {key: nest(group) for key, group in groups.items()}
    return tuple(nested.values()) if list(nested) == list(range(len(nested))) else nested


def type_name(space: Any) -> str:
    """The name of a space's class for an error, with its package unless that is Gymnasium."""
    package = type(space).__module__.split(".")[0]
    return type(space).__name__ if package == "gymnasium" else f"{package}.{type(space).__name__}"
