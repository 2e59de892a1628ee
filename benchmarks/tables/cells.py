"""Declares tables, and formats their cells."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from benchmarks.journal import Journal
from benchmarks.training.trials import Trial, Trials

Rows = Iterator[Sequence[object]]
"""A table's headings, and then its rows."""
T = TypeVar("T")


class Table(NamedTuple):
    """A table, and the benchmark whose raw results it is made from."""

    benchmark: str
    rows: Callable[[Journal], Rows]

    def markdown(self, journal: Journal) -> str:
        """The table as text, which is empty if the journal has nothing for it."""
        headings, *rows = self.rows(journal) if journal.lines else [()]
        lines = [f"| {' | '.join(map(str, cells))} |\n" for cells in (headings, *rows)]
        return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]]) if rows else ""


TABLES: dict[str, Table] = {}


def table(benchmark: str) -> Callable[[Callable[[Journal], Rows]], Table]:
    """Declares a function as a table of `benchmark`. The pages know it by the function's name."""
    return lambda rows: TABLES.setdefault(rows.__name__, Table(benchmark, rows))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict:
    """The items that have each key, in the order in which the keys first come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def by_task(journal: Journal, tasks: Iterable[str]) -> dict[str, list[Trial]]:
    """The trials on each of `tasks` that has any."""
    return {task: trials for task in tasks if (trials := Trials(journal).of(task))}


def spread(values: Iterable[float], form: str) -> str:
    """Formats `values` as "median (least to greatest)", or a single one as it is."""
    values = list(values)
    if len(values) < 2:
        return "".join(format(value, form) for value in values)
    return with_interval((median(values), min(values), max(values)), form)


def middle(values: Iterable[float], form: str) -> str:
    """Formats the median of `values`, if there are any."""
    values = list(values)
    return format(median(values), form) if values else ""


def with_interval(estimate: tuple[float, float, float], form: str) -> str:
    value, low, high = (format(one, f"z{form}") for one in estimate)
    return f"{value} ({low} to {high})"


def count(flags: Iterable[object]) -> str:
    """Formats how many of `flags` are true, as in "2 of 3"."""
    flags = list(map(bool, flags))
    return f"{sum(flags)} of {len(flags)}"


def outcome(trials: Sequence[Trial]) -> tuple[str, str, str]:
    """How many reached their target, their seconds, and their steps in thousands.

    A miss counts with the time and steps at which it gave up.
    """
    return (
        count(trial.reached for trial in trials),
        spread((trial.seconds for trial in trials), ".1f"),
        spread((trial.env_steps / 1000 for trial in trials), ".1f"),
    )
