"""Copies a function together with the Python state that it can reach."""

import copy
import random
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

_DEPTH = 16
_MOST_MEMBERS = 100_000
"""A larger array or container is taken for data that is only read, and is shared."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def stand_in(function: Any) -> Any:
    """A copy of a function or a method whose calls leave the original's state as it is.

    They change only a copy of its object, of its closure and of the globals that it names.
    `copy.deepcopy` would not do: it fails on a socket or a lock, and makes many simulators anew.
    Here, what cannot be copied is shared.
    """
    return _Copier().copy(function, _DEPTH)


class _Copier:
    """Makes one stand-in, and copies each object that it meets only once."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        """Each original by its id, kept so that no other object gets that id, and its copy."""
        self._globals: dict[int, dict[str, Any]] = {}

    def copy(self, value: Any, depth: int) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if not depth or isinstance(value, type) or _is_large(value):
            return value
        inner = partial(self.copy, depth=depth - 1)
        if isinstance(value, MethodType):
            return MethodType(inner(value.__func__), inner(value.__self__))
        if isinstance(value, partial):
            return partial(inner(value.func), *inner(value.args), **inner(value.keywords))
        if isinstance(value, FunctionType):
            return self._function(value, inner)
        if type(value) is tuple:
            return tuple(map(inner, value))
        if isinstance(value, dict | list | deque | set):
            return self._container(value, inner)
        if isinstance(value, _GENERATORS) or hasattr(type(value), "__deepcopy__"):
            with suppress(Exception):
                return self._keep(value, copy.deepcopy(value))
        return self._object(value, inner) if _is_plain_object(value) else value

    def _keep(self, original: Any, twin: Any) -> Any:
        self._copies[id(original)] = original, twin
        return twin

    def _function(self, function: FunctionType, inner: Any) -> Any:
        module, closure = function.__globals__, function.__closure__ or ()
        if _is_standard(module.get("__name__")):
            return function
        if id(module) not in self._globals:
            self._globals[id(module)] = dict(module)
        names, cells = self._globals[id(module)], tuple(CellType() for _ in closure)
        twin = self._keep(function, FunctionType(function.__code__, names, None, None, cells))
        twin.__defaults__ = inner(function.__defaults__)
        twin.__kwdefaults__ = inner(function.__kwdefaults__)
        vars(twin).update(vars(function))
        for name in _names_in(function.__code__) & module.keys():
            names[name] = inner(module[name])
        for cell, original in zip(cells, closure, strict=True):
            with suppress(ValueError):  # The cell is empty.
                cell.cell_contents = inner(original.cell_contents)
        return twin

    def _container(self, value: Any, inner: Any) -> Any:
        def key_for(key: Any) -> Any:
            kind: Any = type(key)
            return inner(key) if kind.__hash__ is object.__hash__ else key

        if type(value).__module__ not in ("builtins", "collections"):
            return value  # A subclass may be frozen, or need arguments.
        twin = self._keep(value, copy.copy(value))
        twin.clear()
        if isinstance(value, dict):
            twin.update({key_for(key): inner(member) for key, member in list(value.items())})
        elif isinstance(value, set):
            twin.update(map(key_for, list(value)))
        else:
            twin.extend(map(inner, list(value)))
        return twin

    def _object(self, value: Any, inner: Any) -> Any:
        kind: Any = type(value)
        if hasattr(kind, "__del__"):  # The copy must not close what it shares with the original.
            kind = type(kind.__name__, (kind,), {"__del__": lambda self: None})
        twin = self._keep(value, kind.__new__(kind))
        for name, member in list(getattr(value, "__dict__", {}).items()):
            vars(twin)[name] = inner(member)
        for slot in (one for base in kind.__mro__ for one in vars(base).values()):
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # The slot is empty, or cannot be set.
                    slot.__set__(twin, inner(slot.__get__(value)))
        return twin


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*nested)


def _is_standard(module: str | None) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _is_large(value: Any) -> bool:
    if isinstance(value, dict | list | deque | set | tuple):
        return len(value) > _MOST_MEMBERS
    return isinstance(value, np.ndarray) and value.size > _MOST_MEMBERS


def _is_plain_object(value: Any) -> bool:
    """Whether all of an object's state is in its attributes.

    The standard library's threads, queues and connections stand for something outside, so they do
    not count.
    """
    kind: Any = type(value)
    is_plain = kind.__new__ is object.__new__ and not _is_standard(kind.__module__)
    return is_plain or kind is SimpleNamespace
