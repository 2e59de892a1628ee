"""Handles a change of the task in a `resume` or a `--from`.

Such a change outdates what the run has gathered. Earlier scores no longer compare with new ones, so
the record notes where the change came. Earlier rows would teach the old task, so they are retired:
they get a priority of 0, and stay until new rows evict them.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from replayflow.pipeline.config import Life, ResolvedConfig, settings_with
from replayflow.pipeline.config.evaluation import for_evaluation
from replayflow.pipeline.config.layering import same
from replayflow.pipeline.config.references import is_foreign, split_file
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.replay.priorities import SMALLEST_MASS, to_priorities, typical_priority
from replayflow.pipeline.replay.scanning import stored_masses
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.record import Record, TaskChange
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.store.passwords import redact_within
from replayflow.pipeline.usercode.fingerprints import possible_files


def revisions(run: Run, config: ResolvedConfig) -> dict[str, Any]:
    """The other fields of the record of `run` that change when it is resumed with `config`."""
    keys = [
        key for key in settings_with(Life.TASK) if not same(run.config.get(key), config.get(key))
    ]
    revised = _task_change(run, config, keys) if keys else {}
    record = run.record.model_copy(update=revised).with_config(config)
    return revised | {"files": record.hash_files()}


def _task_change(run: Run, config: ResolvedConfig, keys: list[str]) -> dict[str, Any]:
    """The fields of the record that note a change of the settings `keys` at the latest step."""
    so_far = latest_event(run).model_dump(include={"env_steps", "learner_steps", "seconds"})
    # The change holds from the run's next term if it has ended or not yet begun, as is the case for
    # a group's run. Otherwise the resume has begun that term already.
    term = run.term + (latest_event(run).ended or run.term == 0)
    change = TaskChange(term=term, settings=tuple(keys), **so_far)
    revised: dict[str, Any] = {"task_changes": (*run.record.task_changes, change)}
    if "env.id" in keys:
        revised["registration"] = Recipe.of(config).registration
    if "eval.env_id" in keys:
        revised["eval_registration"] = Recipe.of(for_evaluation(config)).registration
    return revised


def outdating_settings(old: Record, new: Record) -> list[str]:
    """The keys of the settings whose change from `old` to `new` makes the old rows another task's.

    There are none unless both runs collect rows, since recorded rows do not depend on these
    settings. A changed secret, or a file that has only moved, is no change of the task.
    """
    if not (old.source.collects and new.source.collects and new.config.replay.retire_outdated):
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
        "env.agents": first.agents == second.agents,
        "env.others": is_same(first.others, second.others),
        "env.kwargs": are_alike(first.kwargs, second.kwargs),
        "env.wrappers": len(first.wrappers) == len(second.wrappers)
        and all(is_same(a.id, b.id) and are_alike(a.kwargs, b.kwargs) for a, b in pairs),
    }
    return [key for key, is_kept in stays.items() if not is_kept]


def announce_retirement(name: str, keys: list[str]) -> None:
    """Warns that the rows of the run `name` are retired, because of the settings `keys`."""
    warnings.warn(
        f"The rows of {name!r} were collected under another {' and '.join(keys)}. They are kept "
        "until new rows evict them, but are no longer learned from. If the change does not affect "
        "the task, stop, and resume with --set replay.retire_outdated=false.",
        stacklevel=1,
    )


def retire_all(table: Table) -> None:
    """Stops every row of `table` from being drawn, and deletes none."""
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
    if is_foreign(str(reference)):
        file, name = split_file(str(reference))
        return file or Path(), name
    files = [one for one in possible_files([str(reference)], record.code_folders) if one.is_file()]
    return files[-1].resolve() if files else Path(place), name
