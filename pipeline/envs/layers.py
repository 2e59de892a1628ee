"""Looks inside an environment: at its wrappers, and at the values that an object holds."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

_MOST_MEMBERS = 64


def layers(env: Any) -> Iterator[Any]:
    """`env`, and each environment inside it, outermost first. Of several instances, the first."""
    seen = set()
    while hasattr(env, "step") and id(env) not in seen:
        yield env
        seen.add(id(env))
        held = getattr(env, "__dict__", {})
        several = held.get("envs")
        env = several[0] if isinstance(several, list) and several else held.get("env")


def held_by(value: Any, depth: int = 3) -> Iterator[Any]:
    """`value` and its members, and theirs, but not those of another environment."""
    yield value
    if not depth or isinstance(value, ModuleType | type):
        return
    if isinstance(value, Mapping):
        members = list(value.values())
    elif isinstance(value, list | tuple):
        members = list(value[:_MOST_MEMBERS])
    elif isinstance(value, FunctionType):
        members = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is empty.
                members.append(cell.cell_contents)
    elif isinstance(value, MethodType):
        members = [value.__self__]
    else:
        members = list(getattr(value, "__dict__", {}).values())
    for member in members:
        if not hasattr(type(member), "step"):
            yield from held_by(member, depth - 1)
