"""Between Gymnasium's nested Dicts and Tuples, and flat arrays with dotted names."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from replayflow.pipeline.errors import InputError

Path = tuple[str | int, ...]
"""The keys that lead to one array."""


ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def members(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside `space` that are no Dict or Tuple, each with its path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, member in inner:
            yield from members(member, (*path, key))
    else:
        yield path, space


def dotted(root: str, path: Path) -> str:
    return ".".join(map(str, (root, *path)))


def find(value: Any, path: Path, what: str) -> Any:
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            got = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise InputError(f"{what} is missing; got {got}.") from None
    return value


def nest(entries: list[tuple[Path, Any]]) -> Any:
    """The values in dicts and tuples, each at its path."""
    if not entries[0][0]:
        return entries[0][1]
    groups: dict[str | int, list[tuple[Path, Any]]] = {}
    for path, value in entries:
        groups.setdefault(path[0], []).append((path[1:], value))
    nested = {key: nest(group) for key, group in groups.items()}
    return tuple(nested.values()) if list(nested) == list(range(len(nested))) else nested


def type_name(space: Any) -> str:
    package = type(space).__module__.split(".")[0]
    return type(space).__name__ if package == "gymnasium" else f"{package}.{type(space).__name__}"
