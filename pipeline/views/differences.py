"""Shows settings as text, and compares those of several runs side by side."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.layering import settings_of
from replayflow.pipeline.config.sweeps import Axis
from replayflow.pipeline.datasets.tables.env import TABLE_ENV
from replayflow.pipeline.runs.catalog import representatives, singles
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.trials import ranked, read_trials
from replayflow.pipeline.store.passwords import redact_within
from replayflow.pipeline.views.text import harmless


class ComparedRow(NamedTuple):
    """One key of a comparison, with its value in each run and whether those differ."""

    key: str
    cells: list[str]
    differs: bool
    searched: str | None = None
    """The values among which a sweep has searched, if it has searched this setting."""


def settings_as_text(config: Config) -> dict[str, str]:
    """The text of every setting and of each of the user's arguments, by key, without secrets."""
    tree, flat = redact_within(config.model_dump(mode="json")), dict[str, str]()
    for key, _ in settings_of(Config):
        section, _dot, name = key.rpartition(".")
        value = tree[section][name] if section else tree[name]
        own = (
            {f"{key}.{k}": v for k, v in value.items()} if key.endswith("kwargs") else {key: value}
        )
        flat |= {harmless(label): value_as_text(one) for label, one in own.items()}
    return flat


def value_as_text(value: object) -> str:
    """A setting's value as it is shown: text as it is, and anything else as JSON."""
    return harmless(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def side_by_side(columns: Sequence[Mapping[str, str]]) -> list[ComparedRow]:
    """Compares `columns` in a row for each key. The rows whose values differ come first."""
    keys = dict.fromkeys(key for column in columns for key in column)
    cells = {key: [column.get(key, "unset") for column in columns] for key in keys}
    rows = [ComparedRow(key, own, len(set(own)) > 1) for key, own in cells.items()]
    return sorted(rows, key=lambda row: not row.differs)


def compared_settings(runs: Sequence[Run]) -> list[ComparedRow]:
    """The settings of `runs` side by side, with those that differ or were searched first."""
    columns, searched, mixed = [], dict[str, str](), set[str]()
    for run in runs:
        if run.record.sweep:
            column, among = _sweeps_settings(run, run.record.sweep.over)
            searched |= among
        else:
            values = _values_within(run)
            column = {key: " or ".join(own) for key, own in values.items()}
            mixed |= {key for key, own in values.items() if len(own) > 1}
        columns.append(column)
    rows = [
        row._replace(differs=row.differs or row.key in mixed, searched=searched.get(row.key))
        for row in side_by_side(columns)
    ]
    return sorted(rows, key=lambda row: not (row.differs or row.searched))


def _values_within(run: Run) -> dict[str, list[str]]:
    """The values of each setting. A group has several if a run of it was resumed with another."""
    rows = side_by_side([settings_as_text(one.config) for one in singles(run) or [run]])
    return {row.key: list(dict.fromkeys(row.cells)) for row in rows} | {
        "seed": [value_as_text(run.config.seed)]
    }


def _sweeps_settings(sweep: Run, over: Mapping[str, Axis]) -> tuple[dict[str, str], dict[str, str]]:
    """The settings of a sweep's best trial, and for those that were searched, among which values.

    The sweep's own settings hold the first value of each range, and the trial's run may since have
    been resumed with others. So a searched value is taken from the trial's record.
    """
    best = next(iter(ranked(read_trials(sweep))), None)
    column, among = settings_as_text((representatives(sweep) or [sweep])[0].config), {}
    for key, axis in over.items():
        shown = harmless(key)
        column = {name: text for name, text in column.items() if not name.startswith(f"{shown}.")}
        column[shown] = (
            value_as_text(redact_within(best.settings)[key]) if best else "no best trial"
        )
        among[shown] = _axis_as_text(key, axis)
    return column, among


def searched_value(key: str, value: JsonValue) -> str:
    """One value of a searched setting as it is shown, with four digits and without a secret."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value_as_text(redact_within({key: value})[key])


def _axis_as_text(key: str, axis: Axis) -> str:
    values = ", ".join(searched_value(key, value) for value in axis.values)
    return f"[{values}]" if axis.kind == "list" else f"{axis.kind}({values})"


def changes_from(name: str, theirs: Config, ours: Config) -> str | None:
    """A message that lists how a new run's settings differ from its parent's, or None.

    It leaves out the top-level settings, such as the seed and the limits, which are each run's own.
    It also leaves out those of a start from nothing, and the environment that stood in for a table.
    """
    left_out = ["collect.search_steps", *["learn.start_rows"] * ours.copies_rows]
    left_out += ["env."] * (theirs.env.id == TABLE_ENV)
    rows = side_by_side([settings_as_text(theirs), settings_as_text(ours)])
    lines = [
        f"  {row.key}: {row.cells[0]} there, {row.cells[1]} here"
        for row in rows
        if row.differs and "." in row.key and not row.key.startswith(tuple(left_out))
    ]
    heading = f"These settings differ from those of {name!r}, which this run starts from:"
    return "\n".join([heading, *lines]) if lines else None
