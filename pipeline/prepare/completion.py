"""Completes a planned run with what only Redis knows: its parent, its first rows and its room."""

import math
import warnings

from replayflow.pipeline.config import ResolvedConfig
from replayflow.pipeline.config.settings import IMITATION
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.capacity import stored_row_bytes
from replayflow.pipeline.prepare.checks import check_against_env, check_settings, require_same_model
from replayflow.pipeline.prepare.first_rows import open_supplies
from replayflow.pipeline.prepare.inheritance import as_parent
from replayflow.pipeline.prepare.resolve import resolve
from replayflow.pipeline.prepare.situation import Facts, Parent
from replayflow.pipeline.replay.scanning import require_loaded
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.spaces.masks import INFO_MASK
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.store.connection import Store


def open_parent(store: Store, record: Record) -> Run | None:
    """The run that `from_run` names, once it is known to have weights and spaces that fit."""
    name = record.config.from_run
    if name is None:
        return None
    parent = Run.open(store, name)
    parent.require_single()
    theirs, ours = parent.record.spaces, record.spaces
    # Rows without a mask allowed every choice.
    if parent.record.has_optional_masks or record.has_optional_masks or theirs.mask is None:
        theirs, ours = theirs.without_info_mask(), ours.without_info_mask()
    theirs.require(ours, f"the run {name!r}")
    if checkpoints.load_checkpoint(parent) is None:
        raise InputError(f"The run {name!r} has no checkpoint to start from.")
    if record.config.copies_rows:
        require_loaded(Table.open(store, name))  # A sweep's loser has no rows to open.
    return parent


def as_it_stands(run: Run) -> Parent:
    """`run` as the parent of a new one, with only what is left of each of its schedules."""
    so_far = latest_event(run)
    return as_parent(run.config, run.record.source, so_far.env_steps, so_far.learner_steps)


def completed(
    record: Record, parent: Run | None, room_bytes: float | None = None, cores: int = 1
) -> tuple[Record, dict[str, str]]:
    """Resolves a record from `plan` again, now with its parent, its first rows and Redis's room.

    The run may keep so many `cores` busy. It returns the record, and where each of its
    settings' values came from.
    """
    assert record.given and record.env_facts
    given, env, inheritance = record.given, record.env_facts, None
    if parent is not None:
        parent.record.warn_of_changed_files()
        inheritance = as_it_stands(parent)
        # The weights fit only the parent's own view of which parts are images.
        spaces = parent.record.spaces.without_info_mask()
        spaces = spaces.with_info_mask() if record.spaces.mask == INFO_MASK else spaces
        if record.spaces.sets and (given.env.max_set_size or given.env.picks):
            spaces = spaces.with_set_size(_slots(record, spaces))
        env = env.model_copy(update={"spaces": spaces})
        config = resolve(given, Facts(env), inheritance).config
        check_against_env(config, env)
        check_settings(config, spaces, record.local)
        require_same_model(parent, config, config.copies_rows)
        record = record.with_config(config).model_copy(update={"spaces": spaces, "env_facts": env})
    facts = Facts(env, tuple(supply for supply, _ in open_supplies(record, parent)))
    usual = resolve(given, facts, inheritance).config
    _check_demonstrations(usual, facts)
    facts = facts._replace(room_bytes=room_bytes, cores=cores, is_local=record.local)
    config, origins = resolve(given, facts, inheritance)
    if config.replay.capacity < min(usual.replay.capacity, _most_rows(config)):
        warnings.warn(
            f"replay.capacity is {config.replay.capacity:,}, since the usual "
            f"{usual.replay.capacity:,} rows of about {stored_row_bytes(config, env):,} "
            "bytes would not fit Redis's memory.",
            stacklevel=1,
        )
    return record.with_config(config), origins


def _slots(record: Record, of_parent: Spaces) -> int:
    """The slots of a new run's sets: as given, or enough for its own action and its parent's."""
    assert record.given
    return record.given.env.max_set_size or max(x.sets[0].slots for x in (record.spaces, of_parent))


def _most_rows(config: ResolvedConfig) -> float:
    """About how many rows the run will have stored by its end, or infinity if that is unknown."""
    if config.steps is None or config.has_first_rows:
        return math.inf
    return row_kind(config).most_rows(config.steps, 1)


def _check_demonstrations(config: ResolvedConfig, facts: Facts) -> None:
    """Refuses a share of demonstrations without any, and warns of imitation that cannot apply."""
    if config.replay.demo_share and not any(supply.is_kept(config) for supply in facts.supplies):
        raise InputError(
            "replay.demo_share needs demonstrations. Give them with --preload, or start --from a "
            "run that has some or that learned offline."
        )
    imitates = config.replay.demo_share or config.agent.offline
    if config.agent.imitation not in (IMITATION, 0) and not imitates:
        warnings.warn(
            "agent.imitation does nothing without replay.demo_share or agent.offline.", stacklevel=1
        )
