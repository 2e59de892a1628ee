"""The types of settings, which accept values as people type them."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"


class Grouped(float):
    """A number written like 100.000, which is a hundred thousand in much of the world."""


def is_grouped(text: str) -> bool:
    return re.fullmatch(r"[1-9]\d{0,2}\.000", text.strip()) is not None


def read_float(text: str) -> float:
    return Grouped(text) if is_grouped(text) else float(text)


def _integer(value: Any) -> Any:
    value = _number(value)
    if isinstance(value, Grouped):
        raise ValueError("a point before three zeros is ambiguous: write it as 100 or 100_000")
    return value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    if isinstance(value, str):
        if "," in value:
            raise ValueError("a comma is ambiguous in a number: write it as 0.5 or 100_000")
        for parse in (int, read_float):
            try:
                return parse(value)
            except ValueError:
                continue
    return value


def _seconds(value: Any) -> Any:
    value = _number(value)
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise ValueError("should be seconds, or a span such as 90s, 45m, 8h, 1h30m or 2d")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_SPAN, text))


def _items(value: Any) -> Any:
    if isinstance(value, str):
        if re.search(r"(^\d,\d{3}|\d,0\d\d)(,|$)", value.strip()):
            raise ValueError("a comma is ambiguous here: write it as [1024] or [64, 128]")
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Integer = Annotated[int, BeforeValidator(_integer)]
Count = Annotated[Integer, Field(ge=0)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Seconds = Annotated[float, Field(gt=0, le=1e9, allow_inf_nan=False), BeforeValidator(_seconds)]
AS_LIST = BeforeValidator(_items)
ANY_CASE = BeforeValidator(_word)


NULL = "<null>"
"""Stands for null in TOML, which has none. Text that looks like it gets more brackets."""
_MARKED = re.compile(r"<+null>+")


def without_nulls(tree: Any) -> Any:
    """Nested settings as TOML can hold them."""
    if isinstance(tree, dict):
        return {key: without_nulls(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return list(map(without_nulls, tree))
    if tree is None:
        return NULL
    return f"<{tree}>" if isinstance(tree, str) and _MARKED.fullmatch(tree) else tree


def with_nulls(tree: Any) -> Any:
    """The inverse of `without_nulls`."""
    if isinstance(tree, dict):
        return {key: with_nulls(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(with_nulls, tree))
    if tree == NULL:
        return None
    return tree[1:-1] if isinstance(tree, str) and _MARKED.fullmatch(tree) else tree
