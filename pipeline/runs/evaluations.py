"""Stores and reads a run's evaluations, and the score of its random baseline."""

import json

from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.config import Config
from replayflow.pipeline.progress.scores import Summary
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState

KEPT_EVALUATIONS = 4000


class Evaluation(Summary):
    """The score of one version of the weights, with the point of the run that they stood at."""

    version: str
    """The version of the weights."""
    term: int
    time: float
    seconds: float
    env_steps: int
    learner_steps: int
    due: int | None = None
    """The multiple of `eval.every` that called for it. No two share one, so a closing evaluation
    may have none."""
    value: float | None = None
    """The mean value that the agent predicted for the episodes' first states."""
    discounted_return: float | None = None
    """The mean discounted return that followed those states."""


class Baseline(BaseModel):
    """The score of uniformly random actions, and the term in which it was measured."""

    model_config = ConfigDict(frozen=True)

    score: Summary
    term: int


def save_evaluation(run: Run, evaluation: Evaluation) -> None:
    """Stores `evaluation` as the run's latest, and thins the older ones if there are too many."""
    text = evaluation.model_dump_json()
    run.write("HSET", run.keys.evaluations, repr(evaluation.time), text)
    run.update(RunState(evaluation=json.loads(text)))
    if run.store.call("HLEN", run.keys.evaluations) > KEPT_EVALUATIONS:
        # Only the older half is thinned, so the nearer the present, the more there are.
        older = read_evaluations(run)[1 : KEPT_EVALUATIONS // 2 : 2]
        run.write("HDEL", run.keys.evaluations, *(repr(one.time) for one in older))


def read_evaluations(run: Run) -> list[Evaluation]:
    """Returns the run's stored evaluations, oldest first."""
    return EvaluationReader(run).news()


class EvaluationReader:
    """Follows a run's evaluations as they are stored."""

    def __init__(self, run: Run) -> None:
        self._run, self._seen = run, set[bytes]()

    def news(self) -> list[Evaluation]:
        """Returns the evaluations that it has not given before, oldest first."""
        store, key = self._run.store, self._run.keys.evaluations
        fields = set(store.call("HKEYS", key)) - self._seen
        self._seen |= fields
        texts = filter(None, store.values(key, list(fields)))
        return sorted(map(Evaluation.model_validate_json, texts), key=lambda e: (e.term, e.time))


def next_due(run: Run) -> int:
    """Returns the first multiple of `eval.every` past the warm-up and the stored evaluations."""
    passed = max((one.due or 0 for one in read_evaluations(run)), default=0)
    every = run.config.eval.every
    return (max(passed, _warm_up(run.config)) // every + 1) * every


def _warm_up(config: Config) -> int:
    return 0 if config.has_first_rows else config.learn.start_rows


def save_baseline(run: Run, score: Summary) -> None:
    """Stores the score of random actions."""
    run.update(RunState(baseline=Baseline(score=score, term=run.term).model_dump(mode="json")))


def baseline(run: Run) -> Summary | None:
    """Returns the score of random actions, or None if it was not measured on the present task."""
    if (fields := run.state().baseline) is None:
        return None
    stored = Baseline.model_validate(fields)
    is_outdated = any(change.term > stored.term for change in run.record.task_changes)
    return None if is_outdated else stored.score
