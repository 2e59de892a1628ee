"""Shows settings as text, and compares those of several runs side by side."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.layering import settings_of
from replayflow.pipeline.config.sweeps import Axis
from replayflow.pipeline.datasets.tables.env import TABLE_ENV
from replayflow.pipeline.runs.catalog import representatives
from replayflow.pipeline.runs.run import Run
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
    """The settings of `runs` side by side, with those that differ or were searched first.

    A sweep's are those of its best trial, since its own hold the first value of each range.
    """
    columns, searched = [], dict[str, str]()
    for run in runs:
        best = representatives(run)[:1] if run.record.sweep else []
        columns.append(settings_as_text((best or [run])[0].config))
        for key, axis in run.record.sweep.over.items() if run.record.sweep else ():
            dotted = f"{harmless(key)}."
            # A searched table, or a value inside one, is shown under a longer or a shorter key.
            for shown in columns[-1]:
                if dotted.startswith(f"{shown}.") or f"{shown}.".startswith(dotted):
                    searched[shown] = _axis_as_text(key, axis)
                    columns[-1][shown] = columns[-1][shown] if best else "no best trial"
    rows = [row._replace(searched=searched.get(row.key)) for row in side_by_side(columns)]
    return sorted(rows, key=lambda row: not (row.differs or row.searched))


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
