"""Publishes a run's best policy to the file of `--publish`, if the evidence allows that."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from replayflow.pipeline.model.exporting import ExportedPolicy
from replayflow.pipeline.progress.events import InfoSum
from replayflow.pipeline.progress.numbers import with_interval
from replayflow.pipeline.progress.scores import broken_limits, difference_of, score_of
from replayflow.pipeline.roles.evaluate.controllers import Greedy
from replayflow.pipeline.roles.evaluate.exporting import export
from replayflow.pipeline.roles.evaluate.playing import Controller
from replayflow.pipeline.roles.evaluate.scoring import Scorer
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import BestScore
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.workers import log

_NO_TIME = "The time limit left no episode to judge it by."


def publish(run: Run, scorer: Scorer, deadline: float) -> None:
    """Exports the best weights, and stores whether it did, or else why not.

    They must keep `eval.limits`, return no less than `eval.baseline`, and clearly beat the policy
    that is already in the file.
    """
    path, best = Path(str(run.config.publish)), checkpoints.best_weights(run)
    if not run.signals().learner_steps and run.config.from_run is None:
        objection: str | None = "Nothing was learned."
    else:
        assert best is not None
        policy, score = scorer.greedy(best), checkpoints.best_score(run)
        objection = _against_limits(run, score) or _against_baseline(
            run, scorer, policy, score, deadline
        )
        with _one_publisher(path):
            if not (objection := objection or _against_file(run, scorer, policy, path, deadline)):
                export(run, "best", path)
    if objection:
        log(run, "evaluator", [f"Nothing is published. {objection}"])
    run.update(RunState(published=not objection, unpublished_because=objection or ""))


def _against_limits(run: Run, score: BestScore | None) -> str | None:
    if not (limits := run.config.eval.limits):
        return None
    if score is None or score.episodes < run.config.eval.episodes:
        return "The time limit left too few episodes to hold it to eval.limits."
    return "It breaks eval.limits." if broken_limits(score.info, limits) else None


def _against_baseline(
    run: Run, scorer: Scorer, policy: Controller, score: BestScore | None, deadline: float
) -> str | None:
    """Objects unless the policy is at least as good as the baseline, beyond doubt."""
    if run.config.eval.baseline is None:
        return None
    known = score and score.against_baseline
    if known and known.verdict != "unknown":
        return "It loses to the baseline." if known.verdict == "worse" else None
    if scorer.baseline.controller is not None:
        with scorer.baseline.guarded():
            if known and known.difference < 0:
                return "It may well lose to the baseline."
            is_clear, own, _ = scorer.referee.duel(policy, scorer.baseline.controller, 0, deadline)
            return None if is_clear else "It may well lose to the baseline." if own else _NO_TIME
    return "The baseline failed, so there is nothing to hold it against."


def _against_file(
    run: Run, scorer: Scorer, policy: Controller, path: Path, deadline: float
) -> str | None:
    """Objects unless the policy beats the one in `path` by `min_gain`, beyond doubt.

    One that breaks the run's limits is replaced, whatever it returns.
    """
    if not path.exists():
        return None
    published, min_gain = Greedy(ExportedPolicy(path, run.record.spaces)), run.config.min_gain
    is_clear, ours, theirs = scorer.referee.duel(policy, published, min_gain, deadline)
    if not ours:
        return _NO_TIME
    gain, infos = difference_of(ours, theirs), score_of(theirs).info
    figure = (
        f"On the same {len(ours):,} episodes it gains "
        f"{with_interval(gain.difference, gain.difference_ci)} on {path.name}"
    )
    log(run, "evaluator", [f"{figure}."])
    if any(_clearly_above(infos.get(key), most) for key, most in run.config.eval.limits.items()):
        log(run, "evaluator", [f"{path.name} breaks eval.limits."])
        return None
    if is_clear and (min_gain or gain.wins):
        return None
    return f"{figure}, which is not clearly above {min_gain:g}."


def _clearly_above(sums: InfoSum | None, limit: float) -> bool:
    return sums is not None and sums.mean_ci is not None and sums.mean_ci[0] > limit


@contextmanager
def _one_publisher(path: Path) -> Iterator[None]:
    """Locks the file's folder against other runs that publish there.

    Two runs that end together could otherwise both beat the old policy, and the worse write last.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # Not every file system has locks. The export reports other faults.
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
