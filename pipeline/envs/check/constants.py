"""Finds what the calling script has changed in a simulator's module.

Each role imports that module afresh, and would train on the simulator as its file has it.
"""

import ast
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from gymnasium.envs.registration import EnvSpec

from replayflow.pipeline.envs.make import registry
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import is_loaded, load_object, was_imported_here

_Definition = ast.ClassDef | ast.FunctionDef
_READERS = ("len", "sum", "min", "max", "int", "float", "str", "print", "array", "deepcopy")
_SHALLOW = ("list", "tuple", "dict", "sorted", "enumerate", "zip", "choice")
"""Functions that hand on their argument's members, but never the argument."""
_REMEDY = (
    "but each role imports that file afresh and would not see it. Pass such values through "
    "env.kwargs, or do this at the top level of the file, or train with local=True. If it does "
    "not matter, set env.check=false."
)


def check_constants(recipe: Recipe) -> None:
    """Looks only at values that the file gives as literals, and that the simulator never sets."""
    reference = str(recipe.settings.id)
    if not (registry.is_gymnasium_id(reference) or is_loaded(reference.rpartition(":")[0])):
        return  # Nobody has had it to change.
    with WorkingFolder():
        target = recipe.target()
        if isinstance(target, EnvSpec):
            point = target.entry_point or target.vector_entry_point
            target = point if callable(point) else load_object(str(point))
    parts = [target] if callable(target) else getattr(target, "__dict__", {}).values()
    for part in filter(callable, parts):
        for one in getattr(part, "__mro__", [part]):
            module = sys.modules.get(getattr(one, "__module__", ""))
            file = getattr(module, "__file__", None) or ""
            if module is None or was_imported_here(module) or not file.endswith(".py"):
                continue
            if not module.__name__.startswith(("gymnasium.core", "typing", "abc", "replayflow.")):
                for change in _changes(module, one, ast.parse(Path(file).read_bytes())):
                    raise InputError(f"{change} after {file} was imported, {_REMEDY}")


def _changes(module: ModuleType, target: Any, tree: ast.Module) -> Iterator[str]:
    top = [node for node in tree.body if not _is_main_guard(node)]
    definitions = {node.name: node for node in top if isinstance(node, _Definition)}
    name = getattr(target, "__qualname__", "")
    for guard in filter(_is_main_guard, tree.body):
        if any(isinstance(node, _Definition) and node.name == name for node in ast.walk(guard)):
            yield f"{name} was defined"
    used = _reachable(name, definitions)
    code = [definitions[name] for name in used if name in definitions]
    # Whatever the simulator or the file's top level may change is not a constant.
    others = [node for node in top if not isinstance(node, _Definition)]
    written = [word for node in (*code, *others) for word in _written(node)]
    lent = [pair for node in (*code, *others) for pair in _lent(node)]
    scopes = [("", module, top)] + [
        (f"{node.name}.", getattr(module, node.name, None), node.body)
        for node in code
        if isinstance(node, ast.ClassDef)
    ]
    for prefix, owner, body in scopes:
        for word, literal in _literals(body):
            now = getattr(owner, word, literal)
            is_constant = word in used and written.count(word) == 1
            # A library may add to an empty registry or to `metadata`, and a metaclass may wrap.
            is_plain = isinstance(now, int | float | str | tuple | list | dict | None)
            is_open = literal in ({}, []) or word == "metadata" or hasattr(type(now), "__members__")
            depth = min((depth for one, depth in lent if one == word), default=math.inf)
            is_judged = is_constant and is_plain and not is_open
            if is_judged and repr(_above(now, depth)) != repr(_above(literal, depth)):
                yield f"{prefix}{word} was changed from {literal!r:.60} to {now!r:.60}"
    if module.__name__ != "__main__":
        for word, value in getattr(target, "__dict__", {}).items():
            if getattr(value, "__module__", None) == "__main__":
                yield f"{name}.{word} was replaced"


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _reachable(name: str, definitions: dict[str, _Definition]) -> set[str]:
    """The names and attributes that a definition mentions, and those that theirs do."""
    found, waiting = {name}, [name]
    while waiting:
        if (definition := definitions.get(waiting.pop())) is not None:
            words = {getattr(n, "id", getattr(n, "attr", name)) for n in ast.walk(definition)}
            waiting += words - found
            found |= words
    return found


def _written(tree: ast.AST) -> Iterator[str]:
    """Each name or attribute that is assigned, or whose contents may be."""
    reading = ("get", "items", "keys", "values", "copy", "index", "count", "format")
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr in reading:
                continue
            node = node.func.value
        elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            continue
        while isinstance(node, ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name | ast.Attribute):
            yield node.id if isinstance(node, ast.Name) else node.attr


def _lent(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Each name or attribute that is passed on or aliased, after which anything may change it.
    With a depth of 1 only its members are, and so on."""
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    for node, parent in parents.items():
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            depth = 0
            while isinstance(parent, ast.Subscript):
                depth, parent = depth + 1, parents[parent]
            function = getattr(parent, "func", None)
            called = getattr(function, "id", getattr(function, "attr", None))
            if called in _READERS or isinstance(parent, ast.Compare | ast.FormattedValue):
                continue
            opening = ast.Attribute | ast.For | ast.comprehension | ast.Starred | ast.BinOp
            depth += called in _SHALLOW or isinstance(parent, opening)
            yield node.id if isinstance(node, ast.Name) else node.attr, depth


def _above(value: Any, depth: float) -> Any:
    """`value` without its lists and dicts from `depth` down."""
    if isinstance(value, list | dict) and depth <= 0:
        return ...
    if isinstance(value, dict):
        return {key: _above(member, depth - 1) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [_above(member, depth - 1) for member in value]
    return value


def _literals(body: list[ast.stmt]) -> Iterator[tuple[str, Any]]:
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            with suppress(ValueError, TypeError):
                value = ast.literal_eval(node.value)
                if isinstance(target, ast.Name):
                    yield target.id, value
                elif isinstance(target, ast.Tuple):
                    yield from zip(map(ast.unparse, target.elts), value, strict=False)
