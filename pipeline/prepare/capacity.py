"""Fits a new run's replay into the memory that Redis has."""

import warnings

from replayflow.pipeline.config import changed
from replayflow.pipeline.replay.codec import Codec, frame_axes
from replayflow.pipeline.replay.layout import OVERHEAD_BYTES_PER_ROW, memory_limit
from replayflow.pipeline.replay.schema import read_schema
from replayflow.pipeline.rows.kinds import row_schema
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.store.connection import Store

# The rest is for the allocator's rounding, the weights, and replies on their way out.
_MEMORY_SHARE = 0.6
# A sweep keeps its best trial's replay beside those under way. Its trials all get the same.
_REPLAYS_OF_A_SWEEP = 3


def frame_bytes(record: Record) -> int | None:
    """What a row's large fields will take, going by the observations that the simulator gave.

    It is None if there is no simulator to try, and so no telling how well they compress.
    """
    findings = record.findings
    return None if findings is None or findings.is_external else _frame_bytes(record)


def with_fitting_capacity(record: Record, store: Store, runs: int, first_rows: int) -> Record:
    """Lowers a `replay.capacity` that was left open until `runs` such replays fit.

    It stays large enough for the first rows and the warm-up, even if the run is then refused.
    """
    config, servers = record.config, store.memory().values()
    if (record.asked or config).gives("replay.capacity") or not all(map(memory_limit, servers)):
        return record
    room = sum(
        memory_limit(about) / _REPLAYS_OF_A_SWEEP
        if record.is_trial
        else (memory_limit(about) - about["used_memory"]) / runs
        for about in servers
    )
    fields = read_schema(row_schema(config, record.spaces))
    record_bytes = Codec(fields, frame_axes(fields)).record.itemsize
    each = record_bytes + OVERHEAD_BYTES_PER_ROW + _frame_bytes(record)
    fitting = max(int(_MEMORY_SHARE * room / each), first_rows, config.learn.start_rows)
    if fitting >= config.replay.capacity:
        return record
    warnings.warn(
        f"replay.capacity is {fitting:,}, since the usual {config.replay.capacity:,} rows of about "
        f"{each:,} bytes would not fit Redis's memory.",
        stacklevel=1,
    )
    return record.model_copy(update={"config": changed(config, {"replay.capacity": fitting})})


def _frame_bytes(record: Record) -> int:
    """Observations that have not been seen are taken not to compress."""
    config = record.config
    fields = read_schema(row_schema(config, record.spaces))
    shares = record.findings.compressed_shares if record.findings else {}
    # Consecutive rows of one instance share their frames, within a block.
    steps = min(max((config.collect.block_rows or 1) / config.collect.num_envs, 1), 64)
    total = 0.0
    for name, axis in frame_axes(fields).items():
        field, share = fields[name], shares.get(name, 1)
        if f"next_{name}" in fields:
            stacked = 1 if axis is None else field.shape[axis]
            frames = min(1 + (stacked + config.agent.n_step - 1) / steps, 2 * stacked)
            total += share * frames * field.nbytes / stacked
        elif name.removeprefix("next_") not in fields.keys() - {name}:
            total += share * field.nbytes
    return int(total)
