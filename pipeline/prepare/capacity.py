"""Sizes a new run's replay, so that it holds its first rows and fits Redis's memory."""

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.prepare.situation import Situation, Values
from replayflow.pipeline.replay.codec import Codec, frame_axes
from replayflow.pipeline.replay.layout import OVERHEAD_BYTES_PER_ROW, memory_limit
from replayflow.pipeline.replay.schema import read_schema
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.store.connection import Store

# Rows get a quarter more room than they need, since shards fill unevenly and each evicts at its own
# share of the capacity.
_SHARD_MARGIN = 1.25
# The share of a run's memory that its rows may take. The rest is for the allocator's rounding, the
# weights, and replies on their way out.
_MEMORY_SHARE = 0.6
# A sweep keeps its best trial's replay beside those under way, so each trial gets a fixed third of
# the memory. That also gives all trials the same capacity.
_REPLAYS_OF_A_SWEEP = 3


def holding_capacity(s: Situation) -> Values:
    """Raises the capacity until the replay holds the rows that the run begins with.

    A run that collects also keeps its usual capacity free beside recorded rows. Rows that are
    copied from its parent count towards the usual capacity, as they did in the parent.
    """
    usual, copied, recorded = s.config.replay.capacity, *_first_rows(s)
    if s.source.collects:
        capacity = max(usual, copied) + int(recorded * _SHARD_MARGIN)
    else:
        capacity = max(usual, int((copied + recorded) * _SHARD_MARGIN))
    return {"replay.capacity": capacity} if capacity > usual else {}


def fitting_capacity(s: Situation) -> Values:
    """Lowers the capacity until the replay fits the run's share of Redis's memory.

    It stays large enough for the first rows and the warm-up, even if the run is then refused.
    """
    if s.facts.room_bytes is None:
        return {}
    fitting = int(_MEMORY_SHARE * s.facts.room_bytes / stored_row_bytes(s.config, s.facts.env))
    capacity = max(fitting, sum(_first_rows(s)), s.config.learn.start_rows)
    return {"replay.capacity": capacity} if capacity < s.config.replay.capacity else {}


def room_bytes(store: Store, runs: int = 1, *, is_trial: bool = False) -> float | None:
    """The memory that Redis has for each of `runs` new runs, or None if it states no limit."""
    servers = store.memory().values()
    if not all(map(memory_limit, servers)):
        return None
    if is_trial:
        return sum(map(memory_limit, servers)) / _REPLAYS_OF_A_SWEEP
    return float(sum(memory_limit(about) - about["used_memory"] for about in servers) / runs)


def stored_row_bytes(config: Config, env: EnvFacts) -> int:
    """About how much of Redis's memory one row takes."""
    fields = read_schema(row_kind(config).schema(env.spaces))
    record_bytes = Codec(fields, frame_axes(fields, env.spaces.padded_fields)).record.itemsize
    return record_bytes + OVERHEAD_BYTES_PER_ROW + frame_bytes(config, env)


def frame_bytes(config: Config, env: EnvFacts) -> int:
    """About how many bytes a row's large fields take in Redis, where they are compressed frames.

    It goes by how well the simulator's observations compressed when the environment was tried. A
    field that was not seen then is taken not to compress.
    """
    fields = read_schema(row_kind(config).schema(env.spaces))
    # Consecutive rows of one instance share their frames, within a block.
    steps = min(max((config.collect.block_rows or 1) / config.collect.num_envs, 1), 64)
    total = 0.0
    for name, axis in frame_axes(fields, env.spaces.padded_fields).items():
        field, share = fields[name], env.compressed_shares.get(name, 1)
        if f"next_{name}" in fields:
            stacked = 1 if axis is None else field.shape[axis]
            frames = min(1 + (stacked + config.agent.n_step - 1) / steps, 2 * stacked)
            total += share * frames * field.nbytes / stacked
        elif name.removeprefix("next_") not in fields.keys() - {name}:
            total += share * field.nbytes
    return int(total)


def _first_rows(s: Situation) -> tuple[int, int]:
    """Counts the copied and the recorded first rows, leaving demonstrations out."""
    evictable = [one for one in s.facts.supplies if not one.is_kept(s.config)]
    return (
        sum(one.most_rows(s.config) for one in evictable if one.is_copy),
        sum(one.most_rows(s.config) for one in evictable if not one.is_copy),
    )
