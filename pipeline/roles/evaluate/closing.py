"""The evaluations that close a run, once the learner has written its last checkpoint."""

import math
import time
from pathlib import Path

from replayflow.pipeline.model.model import Model
from replayflow.pipeline.roles.evaluate.exporting import publish
from replayflow.pipeline.roles.evaluate.scoring import Scorer
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState

# The closing evaluations may go past `max_time` by this share of it, plus these seconds.
_GRACE_SHARE, _GRACE_SECONDS = 0.05, 3
_PUBLISHING_PLAYS = 2
"""Publishing plays the best weights, and then the policy that they would replace."""


def close_run(run: Run, model: Model, scorer: Scorer, ending: str | None) -> None:
    """Settles which weights are the best and what they score, and publishes them if asked.

    1. Best weights from before a resume are scored again, since the simulator may have changed.
    2. The last weights are evaluated. They may become the best, or reach the target.
    3. The best weights are scored on fresh episodes, since the score that chose them is biased
       upwards by that choice.
    4. They are published, if they beat the policy in the file.

    A run whose `ending` is its target has its winner already, and only publishes. Under `max_time`,
    each play gets an equal share of the time that is left.
    """
    end = _deadline(run)
    path = None if run.state().published else run.config.publish
    last = checkpoints.newest_weights(run)
    has_best = checkpoints.best_weights(run) is not None

    def begin(doing: str, plays_after: int) -> float:
        """Announces a play. Returns a deadline that leaves as much time to each later one."""
        run.update(RunState(doing=doing))
        now, plays = time.monotonic(), 1 + plays_after + (0 if path is None else _PUBLISHING_PLAYS)
        return now + (end - now) / plays

    if ending != "target" and checkpoints.best_is_from_earlier_term(run):
        scorer.score_best_again(begin("scoring the earlier best weights", plays_after=2))
    if ending != "target" and last is not None:
        if scorer.evaluate(last, begin("evaluating the last weights", plays_after=int(has_best))):
            run.update(RunState(ending="target"))
        elif has_best:
            scorer.score_best_again(begin("scoring the best weights", plays_after=0))
    if path is not None:
        run.update(RunState(doing="publishing"))
        run.update(RunState(published=publish(run, model, scorer, Path(path), end)))


def _deadline(run: Run) -> float:
    """Returns the time, by `time.monotonic`, at which all closing evaluations have to be over."""
    if (limit := run.config.max_time) is None:
        return math.inf
    left = limit * (1 + _GRACE_SHARE) - run.state().seconds
    return time.monotonic() + max(left, 0) + _GRACE_SECONDS
