"""Finds a table's header and rows in a CSV, TSV or Parquet file, and names a cell in an error.

The settings name the columns, so nothing about the layout is guessed. The header is the first line
that has those names, under whichever separator divides it so.
"""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit
from numpy.typing import NDArray

from replayflow.pipeline.datasets.minari_folder import reading
from replayflow.pipeline.datasets.tables import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from replayflow.pipeline.errors import InputError, suggestion

Flags = NDArray[np.bool_]

_SEPARATORS = (",", ";", "\t", "|", " ")
_TITLE_LINES = 200
_BATCH_CELLS = 1 << 19
_LISTED_COLUMNS = 30
_TOTALS = re.compile(
    r"(grand |sub)?(totals?|sum(me)?|gesamt|average|mean|median|std|stdev|min|max|count):?", re.I
)


@dataclass(frozen=True)
class Cells:
    """Some columns of a table. Text has no spaces around it, and a missing text is empty."""

    path: Path
    frame: pd.DataFrame
    """Its index has the rows' numbers, as a spreadsheet shows them. In Parquet, the first is 1."""
    separator: str = ","

    def where(self, position: int, column: str) -> str:
        """The beginning of an error about one cell, as in `logs.csv: row 7, column 'flow'`."""
        return f"{self.path}: row {self.frame.index[position]}, column {column!r}"

    def refuse(self, column: str, wrong: Flags, problem: str) -> None:
        """Raises an error that quotes the first `wrong` cell of `column`, if there is one."""
        if wrong.any():
            position, others = int(wrong.argmax()), int(wrong.sum()) - 1
            cell = self.frame[column].iloc[position]
            found = (
                "is empty"
                if pd.isna(cell) is True or str(cell) == ""
                else f"has {str(cell)[:60]!r}"
            )
            more = f", the first of {others + 1:,} such cells" if others else ""
            raise InputError(f"{self.where(position, column)} {found}{more}. {problem}")

    def take(self, positions: Any) -> "Cells":
        """The rows at these positions, in that order."""
        return Cells(self.path, self.frame.iloc[positions], self.separator)


def plain(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[^\w+]+|_", "", unicodedata.normalize("NFKC", name).casefold())


def read_cells(path: Path, names: Sequence[str], is_wanted: Callable[[str], bool]) -> Cells:
    """Reads the columns `names`, under those spellings, and any others that are wanted."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise InputError(f"{path} is a workbook. Save its sheet as CSV.")
    with reading(path):
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        return (_read_parquet if is_parquet else _read_text)(path, names, is_wanted)


def _read_parquet(path: Path, names: Sequence[str], is_wanted: Callable[[str], bool]) -> Cells:
    stored = pd.read_parquet(path)
    stored = stored.reset_index(drop=not any(stored.index.names), allow_duplicates=True)
    columns = _columns(path, list(map(str, stored.columns)), names, is_wanted)
    frame = pd.DataFrame({name: _typed(stored.iloc[:, at]) for name, at in columns.items()})
    frame.index += 1
    return Cells(path, frame[~(frame.isna() | (frame == "")).all(axis=1)])


def _typed(column: pd.Series) -> pd.Series:
    """A Parquet column as it is if it holds numbers or times, and otherwise as text."""
    return column if column.dtype.kind in "biufmM" else column.astype("str").fillna("").str.strip()


def _read_text(path: Path, names: Sequence[str], is_wanted: Callable[[str], bool]) -> Cells:
    known = ["utf-8", "windows-1252"]
    encoding = UnicodeDammit(path.read_bytes(), user_encodings=known).original_encoding
    with path.open(encoding=encoding, newline="") as file:
        lines = [line.lstrip("\ufeff").removeprefix("# ") for line in islice(file, _TITLE_LINES)]
        header, above, separator = _find_header(path, lines, names)
        columns = _columns(path, header, names, is_wanted)
        file.seek(0)
        list(islice(file, above + 1))
        batches = list(_batches(path, file, separator, len(header), above + 2, columns))
    if not batches:
        raise InputError(f"{path} has no rows below its header.")
    frame = pd.concat(batches)
    # Files that were joined, and some reports, have the header again further down.
    is_header = np.all([frame[name] == header[columns[name]] for name in names], axis=0)
    return Cells(path, frame[~is_header], separator)


def _records(lines: Any, separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(path: Path, lines: list[str], names: Sequence[str]) -> tuple[list[str], int, str]:
    """The header's cells, the number of lines above it, and the separator.

    The header is the line that has most of `names`. Of several, it is one that has as many cells as
    the line below it, since a title may mention the columns too.
    """
    wanted, ranked = set(map(plain, names)), []
    for rank, separator in enumerate(_SEPARATORS):
        rows = {
            n: next(_records([line], separator)) for n, line in enumerate(lines) if line.strip()
        }
        for (above, row), below in zip(rows.items(), [*list(rows.values())[1:], []], strict=False):
            found = len(wanted.intersection(map(plain, row)))
            fits = len(row) == len(below) > 1
            ranked.append(((-found, not fits, above, rank), row, separator))
    if not ranked:
        raise InputError(f"{path} is empty.")
    (_, _, above, _), row, separator = min(ranked)
    return [cell.strip() for cell in row], above, separator


def _columns(
    path: Path, header: list[str], names: Sequence[str], is_wanted: Callable[[str], bool]
) -> dict[str, int]:
    """The place of each column to read, by its name. An exact spelling goes first."""
    places = {}
    for name in names:
        for spelled in (str, str.casefold, plain):
            if found := [at for at, cell in enumerate(header) if spelled(cell) == spelled(name)]:
                break
        if not found:
            listed = ", ".join(repr(cell[:40]) for cell in header[:_LISTED_COLUMNS])
            raise InputError(
                f"{path} has no column {name!r}.{suggestion(name, header)} It has: {listed}"
                + (", and more." if len(header) > _LISTED_COLUMNS else ".")
            )
        if len(found) > 1:
            raise InputError(
                f"{path}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. "
                "Rename one of them."
            )
        places[name] = found[0]
    return {cell: at for at, cell in enumerate(header) if cell and is_wanted(cell)} | places


def _batches(
    path: Path, file: TextIO, separator: str, width: int, first: int, columns: dict[str, int]
) -> Iterator[pd.DataFrame]:
    """Yields the rows of data, a batch at a time. `first` is the number of the file's next row."""
    rows = _data_rows(path, _records(file, separator), width, first)
    while batch := dict(islice(rows, _BATCH_CELLS // width + 1)):
        texts = {name: [row[at] for row in batch.values()] for name, at in columns.items()}
        frame = pd.DataFrame(texts, index=list(batch), dtype="str")
        yield frame.apply(lambda column: column.str.strip())


def _data_rows(
    path: Path, records: Iterator[list[str]], width: int, first: int
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its number and `width` cells, but no empty row, comment or footer.

    A row that looks like a note or a total is a footer only if no data follows it.
    """
    notes = []
    for number, row in enumerate(records, first):
        filled = [cell for cell in row if cell and not cell.isspace()]
        if not filled or row[0].startswith("# "):
            continue
        if "".join(row[width:]).strip():
            raise InputError(
                f"{path}: row {number} has {len(row)} cells, but the header has {width}. If a "
                "number or a text has the separator in it, put that cell in quotes."
            )
        if any("\n" in cell for cell in filled) and "".join(filled).count("\n") > _TITLE_LINES:
            raise InputError(f"{path}: row {number} opens a quote, and does not close it.")
        notes.append((number, row + [""] * (width - len(row))))
        if len(filled) > 1 and not _TOTALS.fullmatch(filled[0].strip()):
            yield from notes
            notes.clear()
