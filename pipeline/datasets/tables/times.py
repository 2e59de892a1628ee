"""Reads a table's times: counts, timestamps, or dates and times of day in their usual spellings.

A log has few days and many times of day. So the time of day is taken out of all cells at once, and
dateutil reads each date that is left only once, however it is spelled.
"""

import re
import warnings
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser

from replayflow.pipeline.datasets.tables.cells import Cells
from replayflow.pipeline.datasets.tables.numbers import Floats, Mark, holds_numbers, read_numbers

_CLOCK = (
    r"^(?P<before>.*?)(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<half>[AP])\.?M\.?)?(?P<after>.*)$"
)
_DATE = r"^((?:19|20)\d\d[01]\d[0-3]\d)"
_RESPELLINGS = {
    _DATE + r"[T_ ]?([0-2]\d)([0-5]\d)([0-5]\d)": r"\1 \2:\3:\4",
    _DATE + r"[T_ ]?([0-2]\d)([0-5]\d)$": r"\1 \2:\3",
    _DATE + "$": r"\1 0:00",
    r" (\d\d?)\.(\d\d)\.(\d\d)$": r" \1:\2:\3",
    r"(:\d\d:\d\d):(\d+)$": r"\1.\2",
}
"""Times of day that lack their colons, or have one too many."""
_DAY_AND_MONTH = re.compile(r"(?<![\d./-])(\d\d?)([./-])(\d\d?)\2\d\d")
_ZONE_HOURS = {"CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "BST": 1, "EET": 2, "EEST": 3}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6}
_ZONE_HOURS |= {"PST": -8, "PDT": -7}
_ZONES = {name: 3600 * hours for name, hours in _ZONE_HOURS.items()}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SAMPLE_ROWS, _DAY_SECONDS = 1000, 86_400.0


def read_times(
    cells: Cells, names: Sequence[str], day_first: bool | None, decimal: Mark | None
) -> list[Floats]:
    """Each row's time, in seconds or as the count that the table has. NaN stands for no time.

    Several columns, such as a date and a time of day, are read as one text. There are two results
    if dates such as 01/02/2024 may have the day first or the month, and otherwise one.
    """
    first = cells.frame[names[0]]
    if len(names) == 1 and first.dtype.kind in "mM":
        return [(first - first.min()).dt.total_seconds().to_numpy(np.float64)]
    text = first.astype("str").fillna("").str.upper()
    for name in names[1:]:
        # A spreadsheet gives a date the time 0:00, which the next column replaces.
        text = text.str.replace(r"[ T]0?0:00(:00)?$", "", regex=True)
        text += " " + cells.frame[name].astype("str").fillna("").str.upper()
    for pattern, replacement in _RESPELLINGS.items():
        if text.iloc[:_SAMPLE_ROWS].str.count(pattern).mean() > 0.9:
            text = text.str.replace(pattern, replacement, regex=True)
    if holds_numbers(text.iloc[:_SAMPLE_ROWS]).mean() > 0.5:
        return [read_numbers(cells, names[:1], decimal)[names[0]]]
    dates, seconds = _split_off_clock(text)
    codes, distinct = pd.factorize(dates)
    orders = _day_orders(distinct) if day_first is None else [day_first]
    midnights = [np.array([_midnight(date, order) for date in distinct]) for order in orders]
    if not np.nansum(np.abs(midnights[0])):  # Without dates, a jump of half a day is midnight.
        seconds = np.unwrap(seconds, period=_DAY_SECONDS)
    return [own[codes] + seconds for own in midnights]


def _split_off_clock(text: pd.Series) -> tuple[pd.Series, Floats]:
    """Each cell with its time of day set to midnight, and the seconds that this has taken off."""
    # With this dtype, Arrow matches the pattern, many times faster than Python would.
    parts = text.astype(pd.ArrowDtype(pa.string())).str.extract(_CLOCK).astype("str")
    hours, minutes, seconds = (
        parts[name]
        .str.replace(",", ".")
        .replace("", None)
        .astype("float64[pyarrow]")
        .to_numpy(np.float64, na_value=0)
        for name in ("hours", "minutes", "seconds")
    )
    has_half, is_afternoon = parts["half"].isin(["A", "P"]), parts["half"] == "P"
    hours = np.where(has_half, hours % 12 + 12 * is_afternoon, hours)
    dates = (parts["before"] + "00:00 " + parts["after"]).fillna(text)
    return dates, 3600 * hours + 60 * minutes + seconds


def _day_orders(dates: Sequence[str]) -> list[bool]:
    """The values of `day_first` that `dates` leave possible."""
    found = [match for date in dates if (match := _DAY_AND_MONTH.search(date))]
    orders = []
    for day_first, month in ((True, 3), (False, 1)):
        if all(int(match[month]) <= 12 for match in found):
            orders.append(day_first)
    # Nobody writes the month first between points.
    return orders[:1] if all(match[2] == "." for match in found) and orders else orders or [True]


def _midnight(date: str, day_first: bool) -> float:
    """The Unix time of `date`, or NaN if it is none. Without a zone, it is taken as UTC."""
    if days := re.match(r"(\d+) DAYS?\b", date):  # Python and pandas write a span of time so.
        return _DAY_SECONDS * int(days[1])
    match = _DAY_AND_MONTH.search(date)
    # dateutil would swap the day and the month to make a date fit, and after a year too.
    if match and int(match[3 if day_first else 1]) > 12:
        return np.nan
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of a zone that it does not know.
            read = parser.parse(
                date, default=_EPOCH, dayfirst=bool(match) and day_first, tzinfos=_ZONES
            )
    except (ValueError, OverflowError):
        return np.nan
    return float(read.timestamp())
