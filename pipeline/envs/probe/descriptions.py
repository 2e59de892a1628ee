"""Describes a value as text that is equal in two processes if the values are.

So the text holds no address, no order of a set, and nothing of how or when a module was imported.
"""

import hashlib
import os
import re
import sys
import time
from collections.abc import Mapping
from enum import Enum
from functools import cached_property
from pathlib import Path, PurePath
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from replayflow.pipeline.usercode import file_modules

UNDEFINED = object()
"""Stands for the value of a global that its module lacks."""

_MOST_MEMBERS, _MOST_DEPTH = 10_000, 6
_RECENT_SECONDS = 30 * 24 * 3600


def function_in(value: Any) -> Any:
    """The function behind a method or a property, or else `value`."""
    if isinstance(value, staticmethod | classmethod | MethodType):
        return value.__func__
    if isinstance(value, cached_property):
        return value.func
    return value.fget if isinstance(value, property) else value


def module_name(names: Mapping[str, Any]) -> str:
    """A module's name, or its file's if other processes import that under another name."""
    name, file = str(names.get("__name__")), names.get("__file__")
    is_file = name in ("__main__", "__mp_main__") or name.startswith(file_modules.__name__)
    return Path(file).resolve().stem if is_file and file else name


def class_name(kind: type) -> str:
    """The name of a class, after that of its module."""
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    return f"{module_name(module)}.{kind.__qualname__}"


def describe(value: Any, words: set[str], depth: int = 0) -> str | None:
    """`value` as text, or None if it is not to be compared. Of a dict that has some of `words` as
    keys, the other keys are left out."""
    if value is UNDEFINED:
        return "not defined"
    if isinstance(value, Enum | bool | None | bytes | range | complex):
        return repr(value)
    if isinstance(value, int | float | np.number | np.bool_):
        return "a time" if time.time() - _RECENT_SECONDS < value <= time.time() else str(value)
    if isinstance(value, str | PurePath):
        text = str(value)
        text = os.path.realpath(text) if text.startswith(os.sep) and text.isprintable() else text
        # Text with many digits is likely to hold the time of the import, as a log's name does.
        return repr(re.sub(r"\d", "#", text) if sum(map(str.isdigit, text)) >= 6 else text)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        if value.size <= 100:
            return f"array({value.tolist()})"
        sample = value.flat[:: max(value.size // _MOST_MEMBERS, 1)].tobytes()
        return f"an array with the hash {hashlib.sha256(sample).hexdigest()[:12]}"
    if isinstance(value, dict | list | tuple | set | frozenset) and not hasattr(value, "_fields"):
        return _describe_members(value, words, depth)
    if depth:  # A table of classes or objects may be a registry, which other modules add to.
        return None
    if isinstance(function := function_in(value), FunctionType):
        code = function.__code__
        return f"the function {code.co_qualname} of {module_name(function.__globals__)}"
    if isinstance(value, type):
        return f"the class {class_name(value)}"
    return f"an object of the class {class_name(type(value))}"


def _describe_members(value: Any, words: set[str], depth: int) -> str | None:
    if len(value) > _MOST_MEMBERS or depth > _MOST_DEPTH:
        return None
    if isinstance(value, dict):
        keys = [key for key in value if isinstance(key, str) and key in words] or list(value)
        members = [one for key in keys for one in (key, value[key])]
    else:
        members = list(value)
    texts: list[Any] = [describe(member, words, depth + 1) for member in members]
    if None in texts:
        return None
    if isinstance(value, dict):
        return "{" + ", ".join(map(": ".join, zip(texts[::2], texts[1::2], strict=True))) + "}"
    return "[" + ", ".join(sorted(texts) if isinstance(value, set | frozenset) else texts) + "]"
