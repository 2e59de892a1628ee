"""Weights as published, the last checkpoint, and the best weights. Each is replaced in one step."""

from typing import NamedTuple, Self

from replayflow.pipeline.progress.metrics import Summary
from replayflow.pipeline.runs.run import Run


class Weights(NamedTuple):
    fence: int
    learner_steps: int
    """With `fence`, the version: a restarted learner goes over the same steps again."""
    data: bytes

    @classmethod
    def of(cls, version: bytes, data: bytes) -> Self:
        fence, learner_steps = map(int, version.split(b":"))
        return cls(fence, learner_steps, data)

    @property
    def version(self) -> str:
        return f"{self.fence}:{self.learner_steps}"


class Checkpoint(NamedTuple):
    weights: Weights
    training: bytes


def publish_weights(run: Run, weights: Weights) -> None:
    # Many times a second, and replaced within one: not worth a place in the append-only file.
    run.write("HSET", run.keys.weights, *_fields(weights), durable=False)


def published_weights(run: Run) -> Weights | None:
    return _read(run, run.keys.weights)


def newest_weights(run: Run) -> Weights | None:
    """A restart of Redis loses the published weights, or brings old ones back."""
    found = filter(None, (published_weights(run), _read(run, run.keys.checkpoint)))
    return max(found, default=None, key=lambda weights: weights[:2])


def save_checkpoint(run: Run, checkpoint: Checkpoint) -> None:
    fields = _fields(checkpoint.weights)
    run.write("HSET", run.keys.checkpoint, *fields, "training", checkpoint.training)


def load_checkpoint(run: Run) -> Checkpoint | None:
    stored = run.store.fields(run.keys.checkpoint)
    return (
        Checkpoint(Weights.of(stored["version"], stored["data"]), stored["training"])
        if stored
        else None
    )


def save_best(run: Run, weights: Weights, score: Summary) -> None:
    scored = ("score", score.model_dump_json(), "term", run.term)
    run.write("HSET", run.keys.best, *_fields(weights), *scored)


def best_weights(run: Run) -> Weights | None:
    return _read(run, run.keys.best) if run.config.eval.episodes else None


def best_score(run: Run) -> Summary | None:
    """None also if it was measured on a task that has been changed since."""
    score, term = run.store.call("HMGET", run.keys.best, "score", "term")
    is_outdated = any(change.term > int(term or 0) for change in run.record.task_changes)
    if score is None or is_outdated or not run.config.eval.episodes:
        return None
    return Summary.model_validate_json(score)


def best_is_from_earlier_term(run: Run) -> bool:
    version, term = run.store.call("HMGET", run.keys.best, "version", "term")
    return version is not None and int(term or 0) < run.term


def _fields(weights: Weights) -> tuple[str | bytes, ...]:
    return "version", weights.version, "data", weights.data


def _read(run: Run, key: str) -> Weights | None:
    version, data = run.store.call("HMGET", key, "version", "data")
    return None if version is None else Weights.of(version, data)
