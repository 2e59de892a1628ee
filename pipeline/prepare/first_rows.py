"""Makes a new run's replay, and fills it with the rows that the run begins with."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.prepare.capacity import frame_bytes
from replayflow.pipeline.prepare.preload import Blocks, Meter, Preload
from replayflow.pipeline.prepare.situation import Supply
from replayflow.pipeline.prepare.task_changes import outdating_settings
from replayflow.pipeline.replay.layout import DemoLayout, Layout
from replayflow.pipeline.replay.scanning import blocks
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.held_out import save_held_out
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.spaces.masks import INFO_MASK


def open_supplies(
    record: Record, parent: Run | None, preload: Preload | None = None
) -> list[tuple[Supply, Callable[[Meter], Blocks]]]:
    """Opens the data that a new run begins with: its parent's tables, then its preloaded data.

    Each supply comes with a function that reads its rows a block at a time.
    """
    supplies: list[tuple[Supply, Callable[[Meter], Blocks]]] = []
    if parent is not None and record.config.copies_rows:
        table = Table.open(parent.store, parent.name)
        was_recorded = not parent.record.source.collects
        for one, can_demonstrate in ((table.demos(), True), (table, was_recorded)):
            if one is not None and (size := one.counters().size):
                supply = Supply(size, is_copy=True, can_demonstrate=can_demonstrate)
                supplies.append((supply, partial(_copied, one, size)))
        # This raises if the parent was deleted, and the tables belong to a new run of its name.
        parent.state()
    if record.config.preload is not None:
        preload = preload or Preload(record)
        supplies.append((preload.supply, preload.rows))
    return supplies


def store_first_rows(run: Run, parent: Run | None, meter: Meter) -> Table:
    """Makes and fills the run's replay, and its table of demonstrations if it keeps any.

    A copied row that was retired in the parent stays retired. If the task has changed, all the
    copied rows are retired, except for demonstrations.
    """
    config, preload = run.config, None if run.config.preload is None else Preload(run.record)
    supplies = open_supplies(run.record, parent, preload)
    table = _new_table(run, Layout, config.replay.capacity)
    kept = sum(supply.most_rows(config) for supply, _ in supplies if supply.is_kept(config))
    demos = _new_table(run, DemoLayout, kept) if kept else table
    is_new_task = parent is not None and outdating_settings(parent.record, run.record)
    for supply, read in supplies:
        for rows, priorities in read(meter):
            if run.record.has_optional_masks and INFO_MASK in rows and _forbids(rows[INFO_MASK]):
                run.update(RunState(masked=True))
            own = demos if supply.is_kept(config) else table
            keys = own.add(_completed(rows, table.layout), priorities)
            if supply.is_copy:
                own.retire(keys if is_new_task and own is table else keys[priorities == 0])
    if preload and (held_out := preload.held_out()):
        save_held_out(run, held_out)
    demos.close()
    table.close()
    if (counters := table.counters()).evicted:
        warnings.warn(
            f"Of the first {counters.inserted:,} rows, the oldest {counters.evicted:,} did not fit "
            f"replay.capacity ({config.replay.capacity:,}), and were dropped.",
            stacklevel=1,
        )
    return table


def _copied(table: Table, size: int, meter: Meter) -> Blocks:
    """Yields the rows of the parent's `table` with their priorities, and reports the progress."""
    done = 0
    for rows, priorities in blocks(table):
        yield rows, priorities
        done += len(priorities)
        meter("Copying", done, size)


def _forbids(masks: NDArray[np.bool_]) -> bool:
    """Whether any mask forbids an action. A mask that allows none is only a sequence's padding."""
    return bool((masks.any(axis=-1) & ~masks.all(axis=-1)).any())


def _completed(rows: Rows, layout: Layout) -> Rows:
    """`rows` with every field of `layout`. A missing one is a mask that allows every action."""
    count = len(rows["reward"])
    return {
        name: rows[name] if name in rows else np.ones((count, *shape), dtype)
        for name, (shape, dtype) in layout.fields.items()
    }


def _new_table(run: Run, kind: type[Layout], capacity: int) -> Table:
    """Stores an empty replay for `run`, or with `DemoLayout` an empty table of demonstrations."""
    replay, env = run.config.replay, run.record.env_facts
    alpha = replay.alpha if replay.priority else 0
    shards = replay.shards and min(replay.shards, capacity) if kind is DemoLayout else replay.shards
    # Without a simulator to try, there is no telling how well the frames compress.
    frames = frame_bytes(run.config, env) if env and env.compressed_shares else None
    schema, padded = row_kind(run.config).schema(run.record.spaces), run.record.spaces.padded_fields
    layout = kind.plan(run.store, run.name, schema, capacity, alpha, shards, frames, padded)
    layout.save(run.store, run.id)
    return Table(run.store, layout)
