"""Reads the docstrings that Python does not keep, and splits those that list arguments."""

import ast
import inspect
import itertools
import re
import sys
from functools import cache


def own_bases(cls: type) -> list[type]:
    """Returns the bases of `cls` that replayflow defines, the furthest first, and then `cls`."""
    return [base for base in reversed(cls.__mro__) if base.__module__.startswith("replayflow")]


def class_definition(cls: type) -> ast.ClassDef:
    """Returns the syntax tree of a class at the top level of its module."""
    return _classes_of(cls.__module__)[cls.__name__]


def attribute_docs(cls: type) -> dict[str, str]:
    """Returns the docstring below each annotated attribute of `cls` and of its own bases."""
    return {
        attribute.target.id: inspect.cleandoc(below.value.value)
        for base in own_bases(cls)
        for attribute, below in itertools.pairwise(class_definition(base).body)
        if isinstance(attribute, ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }


def split_arguments(docstring: str) -> tuple[str, list[tuple[str, str]]]:
    """Returns the text before a docstring's `Args:`, and the name and meaning of each argument."""
    text, _, listed = docstring.partition("\nArgs:\n")
    pieces = re.split(r"(?m)^    (\w+): ", listed)[1:]
    return text, list(zip(pieces[::2], pieces[1::2], strict=True))


@cache
def _classes_of(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
