"""Reads a table of logs, with a row for each step, as recorded episodes.

`cells.py` finds the header and the rows in a file. `numbers.py` and `times.py` read the cells as
people write them, `order.py` decides which row follows which, and `steps.py` puts that together.
Those load pandas, which is slow, so this module has what is asked of every source of data.
"""

from pathlib import Path

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)


def is_table(source: str | Path) -> bool:
    """Whether a source of data is a table, by the ending of its name."""
    return Path(source).suffix.lower() in _SUFFIXES and not Path(source).is_dir()
