"""Copies, merges and compares the keyword arguments that go to the user's own code.

Wherever one set of such arguments is laid over another, `merged` does it.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

Tree = TypeVar("Tree")


def copied(tree: Tree) -> Tree:
    """A copy of nested dictionaries, lists and tuples, for code that may change its arguments.

    Any other object is shared: a registration may hold one that cannot be copied.
    """
    value: Any = tree
    if type(value) is dict:
        value = {key: copied(inner) for key, inner in value.items()}
    elif type(value) in (list, tuple):
        value = type(value)(map(copied, value))
    return value  # type: ignore[no-any-return]


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `under` with `over` laid on it.

    Two dictionaries under one key are merged in turn. Anything else replaces what was there, and
    so does an empty dictionary.
    """
    tree = copied(dict(under))
    for key, value in over.items():
        is_nested = isinstance(value, dict) and value and isinstance(tree.get(key), dict)
        tree[key] = merged(tree[key], value) if is_nested else copied(value)
    return tree


def same(one: Any, other: Any) -> bool:
    """Whether two settings are equal, where a NaN among the arguments equals another."""
    return bool(one == other) or repr(one) == repr(other)
