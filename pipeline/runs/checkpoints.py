"""A run's weights in Redis: the published ones, the last checkpoint, the best, and others.

Each is replaced in one step. Weights that an earlier release stored are upgraded as they are read.
"""

from typing import NamedTuple, Self

from replayflow.pipeline.config import limits
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.progress.events import Difference
from replayflow.pipeline.progress.scores import Score, score_of
from replayflow.pipeline.runs.migrations import upgraded_weights
from replayflow.pipeline.runs.run import Run

AVERAGED = -1
"""The fence of an average of weights, which no learner has written."""


class Weights(NamedTuple):
    """One version of a run's weights."""

    fence: int
    """The fence of the learner that wrote them. A restarted learner repeats `learner_steps`."""
    learner_steps: int
    data: bytes
    """A safetensors file, as `Model.dump_weights` gives it."""

    @classmethod
    def read(cls, run: Run, version: bytes, data: bytes) -> Self:
        """The weights that `run` has stored as these two values, in today's format."""
        fence, learner_steps = map(int, version.split(b":"))
        return cls(fence, learner_steps, upgraded_weights(data, run.record.earlier_weights))

    @property
    def version(self) -> str:
        """`FENCE:UPDATES`, which no other weights of the run have."""
        return f"{self.fence}:{self.learner_steps}"


class BestScore(Score):
    """The score of the best weights, and how they fare against `eval.baseline`."""

    is_final: bool = False
    """Whether its episodes took no part in choosing the weights."""
    baseline: Score | None = None
    """The baseline's score on the same episodes."""
    against_baseline: Difference | None = None


class Checkpoint(NamedTuple):
    """All that a learner needs to go on."""

    weights: Weights
    training: bytes
    """The optimizers' state, as `Model.dump_training` gives it."""


def publish_weights(run: Run, weights: Weights) -> None:
    """Offers the learner's newest weights to the other roles.

    They stay out of the append-only file, since they are replaced many times a second.
    """
    run.write("HSET", run.keys.weights, *_fields(weights), durable=False)


def published_weights(run: Run) -> Weights | None:
    """The weights that were published last, if Redis has any."""
    return read_weights(run, run.keys.weights)


def newest_weights(run: Run) -> Weights | None:
    """The published weights or the checkpoint's, whichever are newer.

    A restart of Redis loses the published weights, or brings old ones back.
    """
    found = filter(None, (published_weights(run), read_weights(run, run.keys.checkpoint)))
    return max(found, default=None, key=lambda weights: weights[:2])


def save_checkpoint(run: Run, checkpoint: Checkpoint) -> None:
    """Replaces the run's checkpoint."""
    fields = _fields(checkpoint.weights)
    run.write("HSET", run.keys.checkpoint, *fields, "training", checkpoint.training)


def load_checkpoint(run: Run) -> Checkpoint | None:
    """The run's checkpoint, or None before its first."""
    if not (stored := run.store.fields(run.keys.checkpoint)):
        return None
    return Checkpoint(Weights.read(run, stored["version"], stored["data"]), stored["training"])


def save_best(run: Run, weights: Weights, score: BestScore) -> None:
    """Replaces the best weights, and notes their score and the term in which it was measured."""
    scored = ("score", score.model_dump_json(), "term", run.term)
    run.write("HSET", run.keys.best, *_fields(weights), *scored)


def save_unscored_best(run: Run, weights: Weights) -> None:
    """Replaces the best weights with some that no simulator has scored.

    If the run has a simulator, its evaluator plays them first, as it does an earlier term's.
    """
    unscored = BestScore(**dict(score_of([]))).model_dump_json()
    run.write("HSET", run.keys.best, *_fields(weights), "score", unscored, "term", 0)


def best_weights(run: Run) -> Weights | None:
    """The weights that have done best, or None if there are none or nothing judges them."""
    return read_weights(run, run.keys.best) if run.record.judge else None


def best_or_newest(run: Run) -> Weights | None:
    """The best weights. Until there are some for the run's present task, the newest stand in.

    They do not while actors follow the run's baseline, which no weights have beaten then.
    """
    is_outdated = run.record.judge == "simulator" and best_score(run) is None
    best = None if is_outdated else best_weights(run)
    return best if best or run.record.judge == "live" else newest_weights(run)


def best_version(run: Run) -> str | None:
    """The version of the best weights, if there are any."""
    version = run.store.call("HGET", run.keys.best, "version")
    return None if version is None else str(version.decode())


def best_score(run: Run) -> BestScore | None:
    """The score of the best weights. It is None too if the task has been changed since."""
    score, term = run.store.call("HMGET", run.keys.best, "score", "term")
    is_outdated = any(change.term > int(term or 0) for change in run.record.task_changes)
    if score is None or is_outdated or not run.config.eval.episodes:
        return None
    return BestScore.model_validate_json(score)


def best_is_from_earlier_term(run: Run) -> bool:
    """Whether there are best weights, and they were scored before the last resume."""
    version, term = run.store.call("HMGET", run.keys.best, "version", "term")
    return version is not None and int(term or 0) < run.term


def save_average(run: Run, weights: Weights) -> None:
    """Replaces the average of recent weights.

    It stays out of the append-only file, since it changes at every evaluation and soon recovers.
    """
    run.write("HSET", run.keys.average, *_fields(weights), durable=False)


def average_weights(run: Run) -> Weights | None:
    """The average of recent weights, if Redis has one."""
    return read_weights(run, run.keys.average)


def _fields(weights: Weights) -> tuple[str | bytes, ...]:
    return "version", weights.version, "data", weights.data


def read_weights(run: Run, key: str) -> Weights | None:
    """The weights in the hash `key`, if it exists."""
    version, data = run.store.call("HMGET", key, "version", "data")
    return None if version is None else Weights.read(run, version, data)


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
