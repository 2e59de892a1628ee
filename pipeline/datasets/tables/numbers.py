"""Reads a table's numbers as people write them, and refuses those that could mean two things.

`1,5` and `1.234,5` can have only a decimal comma, and `0.125` only a decimal point. But `1,234` may
be over a thousand, or a little over one. It follows the other numbers of its column, or if those
leave it open, the other columns'.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from replayflow.pipeline.datasets.tables.cells import Cells

Floats = NDArray[np.float64]
Mark = Literal[".", ","]

_SPACES = " '\u2019\u00a0\u202f\u2009"
_GROUPINGS: dict[Mark, str] = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
"""For each decimal mark, the characters that may group the thousands beside it."""
_PLAIN = r"-?\d+[.,]?\d*"
_RESPELLINGS = {
    r'^="(.*)"$': r"\1",  # Spreadsheets keep a number as text so, or with an apostrophe.
    f"^'|[{_SPACES}]*[$€£][{_SPACES}]*": "",
    "[\u2212\u2013]": "-",
    r"^\((.*\d)\)$": r"-\1",  # Accounts have a negative number in brackets, or its sign last.
    r"^(.*\d)-$": r"-\1",
    "^(true|yes|on|wahr)$": "1",
    "^(false|no|off|falsch)$": "0",
}


class _Column:
    """What the cells of a column are under each decimal mark. NaN stands for no number."""

    def __init__(self, cells: pd.Series) -> None:
        if cells.dtype.kind in "biuf":
            typed = cells.to_numpy(np.float64, na_value=np.nan)
            self.under: dict[Mark, Floats] = dict.fromkeys(_GROUPINGS, _finite(typed))
        else:
            text = _respelled(cells.astype("str"))
            self.under = {mark: _parsed(text, mark) for mark in _GROUPINGS}
        point, comma = self.under["."], self.under[","]
        self.is_ambiguous = np.abs(point - comma) > 0
        self.marks = {
            mark
            for mark, values in self.under.items()
            if (np.isnan(point + comma) & ~np.isnan(values)).any()
        }
        """The decimal marks that some cell needs in order to be a number."""


def read_numbers(cells: Cells, names: Sequence[str], decimal: Mark | None) -> dict[str, Floats]:
    """The numbers in each of the columns `names`. A cell that holds no finite number gives NaN."""
    columns = {name: _Column(cells.frame[name]) for name in names}
    if decimal is not None:
        return {name: column.under[decimal] for name, column in columns.items()}
    in_file = set[Mark]().union(*(one.marks for one in columns.values()))
    numbers: dict[str, Floats] = {}
    for name, column in columns.items():
        point, comma = column.under["."], column.under[","]
        marks = column.marks or in_file
        if len(marks) != 1:
            # Between commas, a decimal point is the convention.
            is_usual = (np.abs(point) < np.abs(comma)) & (cells.separator == "," and not marks)
            cells.refuse(
                name,
                column.is_ambiguous & ~is_usual,
                "That may have a decimal mark, or one between thousands. Say which mark is the "
                "decimal one, with data.decimal=point or data.decimal=comma.",
            )
        first, second = (comma, point) if marks == {","} else (point, comma)
        numbers[name] = np.where(np.isnan(first), second, first)
    return numbers


def holds_numbers(cells: pd.Series) -> NDArray[np.bool_]:
    """Whether each cell is a number, under either decimal mark."""
    return np.asarray(~np.isnan(list(_Column(cells).under.values())).all(axis=0))


def _respelled(text: pd.Series) -> pd.Series:
    """`text`, with each sign, currency and truth value written plainly."""
    is_unusual = ~text.str.fullmatch(_PLAIN)
    unusual = text[is_unusual].str.lower()
    for pattern, replacement in _RESPELLINGS.items():
        unusual = unusual.str.replace(pattern, replacement, regex=True)
    return text.mask(is_unusual, unusual)


def _parsed(text: pd.Series, mark: Mark) -> Floats:
    group = _GROUPINGS[mark]
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d\d\d)+|[1-9]\d?(?:{group}\d\d)+{group}\d\d\d"
    pattern = rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    digits = text.where(text.str.fullmatch(pattern)).str.replace(group, "", regex=True)
    parsed = digits.str.replace(mark, ".").astype("float64[pyarrow]")
    return _finite(parsed.to_numpy(np.float64, na_value=np.nan))


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)
