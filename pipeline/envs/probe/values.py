"""Lists the plain values that modules and instances hold, for two processes to compare."""

import os
import re
import time
import zlib
from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

TEXT = "text with the checksum "
"""Stands for a text, which may be a secret."""
_MOST_MEMBERS, _MOST_DEPTH = 1000, 3
_RECENT_SECONDS = 30 * 24 * 3600


def module_values(modules: Iterable[ModuleType]) -> dict[str, str]:
    """The values in `modules` and in their classes, by dotted name, such as `sim.args.prize`."""
    values: dict[str, str] = {}
    for module in modules:
        # A script's module is `__main__` in one process, and has another name in the other.
        values |= _values_in(Path(str(module.__file__)).resolve().stem, module, module.__name__, 0)
    return values


def instance_values(instances: Iterable[object]) -> dict[str, str]:
    """The values in the attributes of `instances`, by a name such as `Plant().length`."""
    return dict(
        pair for one in instances for pair in _values_in(f"{type(one).__name__}()", one, "", 0)
    )


def whole_of(name: str) -> str:
    """The name of the outermost list that holds the value with this `name`, or else `name`."""
    return re.sub(r"\[\d+\].*", "", name)


def _values_in(name: str, value: Any, module: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, np.timedelta64):  # numpy counts it among the numbers.
        yield name, str(value)
    elif isinstance(value, int | float | np.number):
        if not time.time() - _RECENT_SECONDS < value <= time.time():  # The time of the import.
            yield name, str(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        sample = value.flat[:: max(value.size // _MOST_MEMBERS, 1)].tobytes()
        yield name, f"an array with the checksum {zlib.crc32(sample)}"
    elif isinstance(value, str):
        # A path may rightly differ, and many digits are likely to be a time, as in a log's name.
        if os.sep not in value and sum(map(str.isdigit, value)) < 6:
            yield name, f"{TEXT}{zlib.crc32(ascii(value).encode())}"
    elif isinstance(value, FunctionType):
        yield name, f"the function {value.__code__.co_qualname}"
    elif depth <= _MOST_DEPTH:
        for suffix, member in list(_members(value, module, depth))[:_MOST_MEMBERS]:
            yield from _values_in(name + suffix, member, module, depth + 1)


def _members(value: Any, module: str, depth: int) -> Iterator[tuple[str, Any]]:
    """What the outermost object, a class of `module` or a container holds, each with its suffix."""
    is_own_class = isinstance(value, type) and value.__module__ == module
    is_record = isinstance(value, Namespace | SimpleNamespace) or is_dataclass(type(value))
    if depth == 0 or is_own_class or is_record:
        attributes = getattr(value, "__dict__", {}).items()
        yield from ((f".{key}", one) for key, one in attributes if not key.startswith("__"))
    elif type(value) is dict:
        yield from ((f"[{key!r}]", one) for key, one in value.items() if type(key) in (str, int))
    elif type(value) in (list, tuple):
        yield from ((f"[{index}]", one) for index, one in enumerate(value[:_MOST_MEMBERS]))
