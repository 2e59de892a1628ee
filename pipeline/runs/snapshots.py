"""The weights that a run keeps every `learn.snapshot_every` steps."""

from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.checkpoints import Weights
from replayflow.pipeline.runs.run import Run


def save_snapshot(run: Run, steps: int, weights: Weights) -> None:
    """Keeps `weights` as those at `steps`. If there are too many, the older half is thinned."""
    run.write("HSET", run.keys.snapshots, f"{steps}:{weights.version}", weights.data)
    if run.store.call("HLEN", run.keys.snapshots) > limits.SNAPSHOTS:
        # Only a run with no limit on its steps comes here.
        older = sorted(snapshot_versions(run).items())[1 : limits.SNAPSHOTS // 2 : 2]
        run.write("HDEL", run.keys.snapshots, *(f"{at}:{version}" for at, version in older))


def snapshot_versions(run: Run) -> dict[int, str]:
    """The version of each snapshot's weights, by its step."""
    fields = (
        field.decode().partition(":") for field in run.store.call("HKEYS", run.keys.snapshots)
    )
    return {int(steps): version for steps, _, version in fields}


def nearest_snapshot(run: Run, steps: int) -> Weights:
    """The snapshot whose step is nearest to `steps`. Of two that are as near, it is the earlier."""
    if not (versions := snapshot_versions(run)):
        every = run.config.learn.snapshot_every
        why = f"The first is at {every:,} steps." if every else "It had no learn.snapshot_every."
        raise InputError(f"The run {run.name!r} has no snapshot. {why}")
    nearest = min(sorted(versions), key=lambda at: abs(at - steps))
    data = run.store.call("HGET", run.keys.snapshots, f"{nearest}:{versions[nearest]}")
    return Weights.read(run, versions[nearest].encode(), data)
