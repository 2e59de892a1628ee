"""A run's evaluations, each kept once, at the step of the weights that it scored."""

from pydantic import BaseModel, ConfigDict

from pipeline.progress.metrics import Summary
from pipeline.runs.run import Run

KEPT_EVALUATIONS = 4000


class Evaluation(Summary):
    version: str
    """Of the weights."""
    term: int
    time: float
    seconds: float
    env_steps: int
    learner_steps: int
    due: int | None = None
    """The multiple of `eval.every` that called for it. A closing evaluation has none."""
    value: float | None = None
    """What the agent expected of the episodes' first states."""
    discounted_return: float | None = None
    """What followed them."""


class Baseline(BaseModel):
    """The score of uniformly random actions."""

    model_config = ConfigDict(frozen=True)

    score: Summary
    term: int


def save_evaluation(run: Run, evaluation: Evaluation) -> None:
    text = evaluation.model_dump_json()
    run.write("HSET", run.keys.evaluations, evaluation.version, text)
    run.set(evaluation=text)
    if run.store.call("HLEN", run.keys.evaluations) > KEPT_EVALUATIONS:
        # Only the older half is thinned, so the nearer the present, the more there are.
        older = read_evaluations(run)[1 : KEPT_EVALUATIONS // 2 : 2]
        run.write("HDEL", run.keys.evaluations, *(one.version for one in older))


def read_evaluations(run: Run) -> list[Evaluation]:
    """Oldest first."""
    stored = map(Evaluation.model_validate_json, run.store.call("HVALS", run.keys.evaluations))
    return sorted(stored, key=lambda one: (one.term, one.time))


def evaluation_of(run: Run, version: str) -> Evaluation | None:
    text = run.store.call("HGET", run.keys.evaluations, version)
    return None if text is None else Evaluation.model_validate_json(text)


def save_baseline(run: Run, score: Summary) -> None:
    run.set(baseline=Baseline(score=score, term=run.term).model_dump_json())


def baseline(run: Run) -> Summary | None:
    """None also if it was measured on a task that has been changed since."""
    if (text := run.get("baseline")[0]) is None:
        return None
    stored = Baseline.model_validate_json(text)
    is_outdated = any(change.term > stored.term for change in run.record.task_changes)
    return None if is_outdated else stored.score
