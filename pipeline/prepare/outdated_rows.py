"""Deals with rows that were collected on another task than the one that a run now has."""

import warnings
from pathlib import Path

import numpy as np

from replayflow.pipeline.config.merging import same
from replayflow.pipeline.replay.priorities import SMALLEST_MASS, to_priorities, typical_priority
from replayflow.pipeline.replay.scanning import stored_masses
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.pace import is_offline
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.store.passwords import redact_within
from replayflow.pipeline.usercode.fingerprints import possible_files


def outdating_settings(old: Record, new: Record) -> list[str]:
    """The settings whose change makes the rows collected under `old` those of another task.

    A run that collects no rows has none that depend on them. A secret is no part of a task.
    """
    if is_offline(old.config) or is_offline(new.config) or not new.config.replay.retire_outdated:
        return []

    def is_same(before: str | None, after: str | None) -> bool:
        (old_place, old_name), (place, name) = _located(before, old), _located(after, new)
        has_moved = not old_place.exists() and old_place.name == place.name
        return old_name == name and (old_place == place or has_moved)

    def are_alike(before: object, after: object) -> bool:
        return same(redact_within(before), redact_within(after))

    first, second = old.config.env, new.config.env
    pairs = zip(first.wrappers, second.wrappers, strict=False)
    stays = {
        "env.id": is_same(first.id, second.id),
        "env.kwargs": are_alike(first.kwargs, second.kwargs),
        "env.wrappers": len(first.wrappers) == len(second.wrappers)
        and all(is_same(a.id, b.id) and are_alike(a.kwargs, b.kwargs) for a, b in pairs),
    }
    return [key for key, is_kept in stays.items() if not is_kept]


def announce_retirement(name: str, keys: list[str]) -> None:
    warnings.warn(
        f"The rows of {name!r} were collected under another {' and '.join(keys)}. They are kept "
        "until new rows evict them, but are no longer learned from. If the change does not affect "
        "the task, stop, and resume with --set replay.retire_outdated=false.",
        stacklevel=1,
    )


def retire_all(table: Table) -> None:
    for keys, _ in stored_masses(table):
        table.retire(keys)


def reinstate_all(table: Table) -> None:
    """Gives every retired row the typical priority of the others, or 1 if there are none."""
    stored = list(stored_masses(table))
    masses = np.concatenate([np.zeros(0, np.float32), *(masses for _, masses in stored)])
    priority = typical_priority(to_priorities(masses, table.layout.alpha)) or 1
    for keys, masses in stored:
        table.reinstate(keys[masses <= SMALLEST_MASS], priority)


def _located(reference: str | None, record: Record) -> tuple[Path, str]:
    """The user's file that `reference` names, or else its module, and the name in it."""
    place, _, name = str(reference).rpartition(":")
    files = [one for one in possible_files([str(reference)], record.code_folders) if one.is_file()]
    return files[-1].resolve() if files else Path(place), name
