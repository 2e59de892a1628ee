"""Lists the values that a simulator's code can read, so that two processes can compare them.

A short trace of random actions never reaches a goal, so it cannot show a prize that is paid only
there. The probe therefore compares the constants too. They are found by following the names that
the compiled functions mention, from the methods that a run calls. A value that those functions
assign or fill is no constant: it is the simulator's state.
"""

import builtins
import sys
from argparse import Namespace
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from replayflow.pipeline.envs.make.function import FunctionEnv
from replayflow.pipeline.envs.probe.descriptions import (
    UNDEFINED,
    class_name,
    describe,
    function_in,
    module_name,
)
from replayflow.pipeline.envs.probe.mentions import mentions_in
from replayflow.pipeline.usercode.loading import is_users_file, parameters_of

_CALLED_BY_A_RUN = (
    *("__init__", "__post_init__", "__call__", "setup", "reset", "step", "max_episode_steps"),
    *("observation", "observations", "reward", "rewards", "action", "actions"),
    *("action_masks", "compute_reward", "compute_terminated", "func", "args", "keywords"),
)
_MOST_VALUES = 5000


class Values(NamedTuple):
    """What a simulator's code can read, as text by dotted name, such as `sim.args.prize`."""

    constants: dict[str, str]
    state: dict[str, str]
    """The values that the code changes itself."""


def read_values(code: Iterable[Any], instances: Iterable[Any], given: Collection[str]) -> Values:
    """The values that some classes or functions, and some of their `instances`, can read.

    `given` are the names of the arguments that a run passes, whose defaults do not matter.
    """
    walk = _Walk(list(code), given)
    for instance in instances:
        walk.add(f"{type(instance).__name__}()", instance)
    walk.finish()
    values = Values({}, {})
    for name, (value, path) in walk.found.items():
        if path and (text := describe(value, walk.words)) is not None:
            is_state = any(walk.changes(holder, word) for holder, word in path)
            # An empty container is there to be filled, by the simulator or as a registry.
            (values.state if is_state or text in ("[]", "{}") else values.constants)[name] = text
    return values


_Path = tuple[tuple[Any, str], ...]
"""The way to a value: each object on it, with the name that leads on."""


class _Walk:
    """Follows names through the simulator's code, and stops at that of other libraries."""

    def __init__(self, code: list[Any], given: Collection[str]) -> None:
        self.found: dict[str, tuple[Any, _Path]] = {}
        self.words = set(_CALLED_BY_A_RUN)
        """The attributes and keys that are read anywhere. Any object may be the one meant."""
        self._changed: set[tuple[str | None, str]] = set()
        """Each name that is changed, with the class on whose instances, or None if on anything."""
        self._holders: dict[int, tuple[str, Any, _Path]] = {}
        self._functions: set[FunctionType] = set()
        self._given = given
        bases = [
            base for one in code for base in getattr(one, "__mro__", ()) if hasattr(base, "step")
        ]
        modules = [str(getattr(one, "__module__", "")) for one in (*code, *bases)]
        self._packages = {name.partition(".")[0] for name in modules} - {"replayflow", "gymnasium"}
        self._packages -= sys.stdlib_module_names
        for one in code:
            self.add(getattr(one, "__name__", type(one).__name__), one)

    def add(self, name: str, value: Any, path: _Path = ()) -> None:
        """Notes a value, and follows the names in it if it is code."""
        if (path and name in self.found) or len(self.found) >= _MOST_VALUES:
            return
        self.found[name] = value, path
        members = value.values() if type(value) is dict else value
        is_small_table = type(value) in (dict, list, tuple) and len(value) <= 100
        for one in filter(callable, list(members)) if is_small_table else [value]:
            self._enter(name, one, path)

    def finish(self) -> None:
        """Adds the attributes that the code reads, until those lead to no further code."""
        count = None
        while count != (count := len(self.found)):
            for name, holder, path in list(self._holders.values()):
                for word, member in list(self._members(holder).items()):
                    is_default = isinstance(holder, type) and word in self._given
                    if word in self.words and not (is_default or _is_pythons(word)):
                        self.add(f"{name}.{word}", member, (*path, (holder, word)))

    def changes(self, holder: Any, word: str) -> bool:
        """Whether the code changes the attribute `word` of `holder`."""
        classes = (None, *(base.__name__ for base in type(holder).__mro__))
        return any((name, word) in self._changed for name in classes)

    def _enter(self, name: str, value: Any, path: _Path) -> None:
        if isinstance(value, MethodType):
            self._enter(name, value.__self__, path)
        if isinstance(function := function_in(value), FunctionType):
            self._scan(function)
        elif isinstance(value, type):
            for base in value.__mro__:
                if self._is_own(base.__module__):
                    self._holders.setdefault(id(base), (class_name(base), base, ()))
        elif not isinstance(value, dict) and self._members(value):
            name = module_name(vars(value)) if isinstance(value, ModuleType) else name
            self._holders.setdefault(id(value), (name, value, path))
        if not isinstance(value, type):
            self._enter(name, type(value), ())

    def _scan(self, function: FunctionType) -> None:
        if function in self._functions:
            return
        self._functions.add(function)
        if isinstance(wrapped := getattr(function, "__wrapped__", None), FunctionType):
            self._scan(wrapped)
        if not self._is_own(function.__globals__.get("__name__")):
            return
        module, codes = module_name(function.__globals__), [function.__code__]
        for word, parameter in parameters_of(function).items():
            if parameter.default is not parameter.empty and word not in self._given:
                name = f"{module}.{function.__qualname__}({word})"
                self.add(name, parameter.default, ((None, word),))
        for code in codes:  # The list grows by the functions that are nested in it.
            codes += (one for one in code.co_consts if isinstance(one, CodeType))
            mentions, (*outer, method) = mentions_in(code), code.co_qualname.split(".")
            self.words |= mentions.words
            self._changed |= {(None, word) for word in mentions.changed}
            if method not in ("__init__", "__post_init__"):
                owner = outer[-1] if outer and outer[-1] != "<locals>" else None
                self._changed |= {(owner, word) for word in mentions.assigned_on_self}
            for imported in mentions.imports:
                self._enter(imported, sys.modules.get(imported), ())
            for first, *rest in mentions.chains:
                if first in function.__globals__ or not hasattr(builtins, first):
                    self._follow(module, function.__globals__, first, rest)

    def _follow(self, module: str, names: dict[str, Any], first: str, rest: list[str]) -> None:
        """Adds the value at the end of a chain, so `args.prize` leaves out the rest of `args`."""
        if _is_pythons(first):
            return
        name, value = f"{module}.{first}", names.get(first, UNDEFINED)
        path: _Path = ((None, first),)
        for word in rest:
            if word == "get" and isinstance(value, dict):
                continue
            if word not in (members := self._members(value)) or _is_pythons(word):
                break
            if isinstance(value, type):
                self._enter(name, value, path)
            name += f"[{word!r}]" if isinstance(value, dict) else f".{word}"
            value, path = members[word], (*path, (value, word))
        self.add(name, value, path)

    def _members(self, value: Any) -> Mapping[str, Any]:
        """What `value` holds by name. No property is called, and no library's object is opened."""
        if isinstance(value, dict):
            return value
        if isinstance(value, ModuleType):
            return vars(value) if self._is_own(value.__name__) else {}
        if isinstance(value, type):
            bases: list[Any] = [vars(base) for base in value.__mro__]
            return ChainMap(*bases) if self._is_own(value.__module__) else {}
        if isinstance(value, partial):
            return {"func": value.func, "args": value.args, "keywords": value.keywords}
        if isinstance(value, tuple):
            return dict(zip(getattr(value, "_fields", ()), value, strict=False))
        is_record = isinstance(value, Namespace | SimpleNamespace | FunctionEnv)
        if not (is_record or self._is_own(type(value).__module__)):
            return {}
        slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        return slots | getattr(value, "__dict__", {})

    def _is_own(self, module: Any) -> bool:
        """Whether a module is the user's, or of the package that the simulator comes from."""
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        if not file:
            return False
        is_simulators = module.partition(".")[0] in self._packages
        return is_simulators or module.startswith("gymnasium.envs.") or is_users_file(file)


def _is_pythons(word: Any) -> bool:
    """Whether `word` is a name like `__file__`, whose value depends on how a module was loaded."""
    return str(word).startswith(("__", "@")) and word not in _CALLED_BY_A_RUN
