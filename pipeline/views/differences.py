"""Shows settings as text, and compares those of several runs side by side."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.layering import settings_of
from replayflow.pipeline.store.passwords import redact_within
from replayflow.pipeline.views.text import harmless


class ComparedRow(NamedTuple):
    """One key of a comparison, with its value in each run and whether those differ."""

    key: str
    cells: list[str]
    differs: bool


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


def changes_from(name: str, theirs: Config, ours: Config) -> str | None:
    """A message that lists how a new run's settings differ from its parent's, or None.

    It leaves out the top-level settings, such as the seed and the limits, which are each run's own.
    It leaves out `collect.search_steps` too, since only a run that starts from nothing has to
    search.
    """
    rows = side_by_side([settings_as_text(theirs), settings_as_text(ours)])
    lines = [
        f"  {row.key}: {row.cells[0]} there, {row.cells[1]} here"
        for row in rows
        if row.differs and "." in row.key and row.key != "collect.search_steps"
    ]
    heading = f"These settings differ from those of {name!r}, which this run starts from:"
    return "\n".join([heading, *lines]) if lines else None
