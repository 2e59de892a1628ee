"""Stores and reads a run's evaluations, and the scores of random actions and of its baseline."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.config import Config
from replayflow.pipeline.progress.scores import Score
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState

KEPT_EVALUATIONS = 4000


class Evaluation(Score):
    """The score of one version of the weights, with the point of the run that they stood at."""

    version: str
    """The version of the weights."""
    term: int
    """The run's term, a number that rises with each `train` or `resume`."""
    time: float
    """When it was recorded, in Unix time."""
    seconds: float
    """How long the run had lived by then."""
    env_steps: int
    """The environment step at which the weights were taken."""
    learner_steps: int
    """The number of updates that the weights had had."""
    due: int | None = None
    """The multiple of `eval.every` that called for it. No two share one, so a closing evaluation
    may have none."""
    playing_seconds: float | None = None
    """How long its episodes took, in seconds."""
    value: float | None = None
    """The mean value that the agent predicted for the episodes' first states."""
    discounted_return: float | None = None
    """The mean discounted return that followed those states."""


class TermScore(BaseModel):
    """The score of a policy that is not the run's own, and the term in which it was measured."""

    model_config = ConfigDict(frozen=True)

    score: Score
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


def save_random_score(run: Run, score: Score) -> None:
    """Stores the score of random actions."""
    run.update(RunState(baseline=TermScore(score=score, term=run.term).model_dump(mode="json")))


def random_score(run: Run) -> Score | None:
    """Returns the score of random actions, or None if it was not measured on the present task."""
    first_term = max((change.term for change in run.record.task_changes), default=0)
    return _since(first_term, run.state().baseline)


def save_baseline_score(run: Run, score: Score) -> None:
    """Stores the score of `eval.baseline` on the common episodes."""
    stored = TermScore(score=score, term=run.term)
    run.update(RunState(eval_baseline=stored.model_dump(mode="json")))


def baseline_score(run: Run) -> Score | None:
    """Returns that score, or None if it was not measured since the last resume."""
    return _since(run.term, run.state().eval_baseline) if run.config.eval.baseline else None


def _since(term: int, fields: dict[str, Any] | None) -> Score | None:
    stored = None if fields is None else TermScore.model_validate(fields)
    return stored.score if stored and stored.term >= term else None
