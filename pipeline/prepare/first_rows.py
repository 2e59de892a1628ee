"""The rows that a new run begins with, and which of them it keeps as demonstrations."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Config, Schedule, changed
from replayflow.pipeline.config.settings import IMITATION
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.capacity import frame_bytes
from replayflow.pipeline.prepare.outdated_rows import outdating_settings
from replayflow.pipeline.prepare.preload import Blocks, Meter, Preload
from replayflow.pipeline.replay.layout import DemoLayout, Layout
from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.pace import is_offline
from replayflow.pipeline.rows.kinds import row_schema
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.spaces.masks import INFO_MASK

_DEMO_SHARE = 0.5
# Shards fill unevenly, and each evicts at its own share of the capacity.
_SHARD_MARGIN = 1.25


class _Supply(NamedTuple):
    size: int
    """Its rows, or a bound on them."""
    is_kept: bool
    read: Callable[[Meter], Blocks]
    has_priorities: bool = True
    """Whether its rows may come with their own."""
    is_copy: bool = False
    """Whether it is another run's table, in which a priority of 0 marks a retired row."""


def with_first_rows_settled(record: Record, source: Run | None) -> Record:
    """Settles what depends on the first rows, where the user has left it open."""
    config, asked = record.config, record.asked or record.config
    if source is not None:
        config = changed(config, _handed_down(source, config, asked))
    supplies = _supplies(record.model_copy(update={"config": config}), source)
    if config.replay.demo_share and not any(supply.is_kept for supply in supplies):
        raise InputError(
            "replay.demo_share needs demonstrations. Give them with --preload, or start --from a "
            "run that has some or that learned offline."
        )
    has_priorities = any(supply.has_priorities for supply in supplies)
    is_cloning_choices = config.agent.offline and is_offline(config) and config.agent.kind == "dqn"
    if is_cloning_choices and not (has_priorities or asked.gives("replay.priority")):
        # Priorities favour a controller's slips, which would then be imitated the most.
        config = changed(config, {"replay.priority": False})
    if config.agent.imitation not in (IMITATION, 0) and not (
        config.replay.demo_share or config.agent.offline
    ):
        warnings.warn(
            "agent.imitation does nothing without replay.demo_share or agent.offline.", stacklevel=1
        )
    if not asked.gives("replay.capacity"):
        config = changed(config, {"replay.capacity": _capacity_for(supplies, config)})
    return record.model_copy(update={"config": config})


def first_row_count(record: Record, source: Run | None) -> int:
    """A bound on the rows that the run's replay begins with, apart from its demonstrations."""
    return sum(supply.size for supply in _supplies(record, source) if not supply.is_kept)


def _capacity_for(supplies: list[_Supply], config: Config) -> int:
    """Room for all the first rows, and beside recorded ones for the usual number of new rows."""
    copied, recorded = (
        sum(one.size for one in supplies if one.is_copy == is_copy and not one.is_kept)
        for is_copy in (True, False)
    )
    if is_offline(config):
        return max(config.replay.capacity, int((copied + recorded) * _SHARD_MARGIN))
    return max(config.replay.capacity, copied) + int(recorded * _SHARD_MARGIN)


def store_first_rows(run: Run, source: Run | None, meter: Meter) -> Table:
    """Makes the run's replay, and its table of demonstrations if it keeps any."""
    supplies = _supplies(run.record, source)
    table = _new_table(run, Layout, run.config.replay.capacity)
    kept = sum(supply.size for supply in supplies if supply.is_kept)
    demos = _new_table(run, DemoLayout, kept) if kept else table
    outdates_source = source is not None and outdating_settings(source.record, run.record)
    for supply in supplies:
        for rows, priorities in supply.read(meter):
            if run.config.env.external and INFO_MASK in rows and _forbids(rows[INFO_MASK]):
                run.set(masked=1)
            own = demos if supply.is_kept else table
            keys = own.add(_completed(rows, table.layout), priorities)
            if supply.is_copy:
                is_outdated = outdates_source and not supply.is_kept
                own.retire(keys if is_outdated else keys[priorities == 0])
    demos.close()
    table.close()
    if (counters := table.counters()).evicted:
        warnings.warn(
            f"Of the first {counters.inserted:,} rows, the oldest {counters.evicted:,} did not fit "
            f"replay.capacity ({run.config.replay.capacity:,}), and were dropped.",
            stacklevel=1,
        )
    return table


def _handed_down(source: Run, config: Config, asked: Config) -> dict[str, Any]:
    """A run goes on with its source's demonstrations, and imitates them no more than that did."""
    theirs, share = source.config, config.replay.demo_share
    if not asked.gives("replay.demo_share"):
        goes_online = theirs.agent.offline and is_offline(theirs) and not is_offline(config)
        share = theirs.replay.demo_share or (_DEMO_SHARE if goes_online else 0)
    settings: dict[str, Any] = {"replay.demo_share": share}
    if share and not (asked.gives("agent.imitation") or config.preload or is_offline(config)):
        settings["agent.imitation"] = _imitation_left(source)
    return settings


def _imitation_left(source: Run) -> Schedule | float:
    weight = source.config.agent.imitation
    if isinstance(weight, Schedule):
        return weight.after(Table.open(source.store, source.name).counters().env_steps)
    # Offline, any weight is constant. Kept so, it would hold the policy to the data for good.
    return IMITATION.model_copy(update={"start": weight}) if is_offline(source.config) else weight


def _supplies(record: Record, source: Run | None) -> list[_Supply]:
    keeps, supplies = record.config.replay.demo_share > 0, []
    if source is not None:
        table = Table.open(source.store, source.name)
        was_recorded = is_offline(source.config)
        for one, is_kept in ((table.demos(), keeps), (table, keeps and was_recorded)):
            if one is not None and (size := one.counters().size):
                supplies.append(_Supply(size, is_kept, partial(_copied, one, size), is_copy=True))
        source.get()  # Raises if the tables are those of a later run that has taken its name.
    if record.config.preload is not None:
        preload = Preload(record)
        supplies.append(_Supply(preload.most_rows, keeps, preload.rows, not preload.has_episodes))
    return supplies


def _copied(table: Table, size: int, meter: Meter) -> Blocks:
    done = 0
    for rows, priorities in blocks(table):
        yield rows, priorities
        done += len(priorities)
        meter("Copying", done, size)


def _forbids(masks: NDArray[np.bool_]) -> bool:
    """A mask that allows nothing is a sequence's padding."""
    return bool((masks.any(axis=-1) & ~masks.all(axis=-1)).any())


def _completed(rows: Rows, layout: Layout) -> Rows:
    """An `ExternalEnv`'s masks are optional. Where rows have none, every choice was legal."""
    count = len(rows["reward"])
    return {
        name: rows[name] if name in rows else np.ones((count, *shape), dtype)
        for name, (shape, dtype) in layout.fields.items()
    }


def _new_table(run: Run, kind: type[Layout], capacity: int) -> Table:
    replay, schema = run.config.replay, row_schema(run.config, run.record.spaces)
    alpha = replay.alpha if replay.priority else 0
    shards = replay.shards and min(replay.shards, capacity) if kind is DemoLayout else replay.shards
    layout = kind.plan(
        run.store, run.name, schema, capacity, alpha, shards, frame_bytes(run.record)
    )
    layout.save(run.store, run.id)
    return Table(run.store, layout)
