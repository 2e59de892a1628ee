"""Writes a run's policy to a file: on request, or with `--publish` if it beats the one there."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from replayflow.pipeline.model.exporting import ExportedPolicy, export_policy
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.roles.evaluate.scoring import Scorer
from replayflow.pipeline.roles.evaluate.weights import model_with, policy_record, stored_weights
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import snapshot_versions
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import log


def export(run: Run, which: str | int, path: Path) -> Path:
    """Exports the checkpoint `which` to `path`, and returns the file that describes the export."""
    weights = stored_weights(run, which)
    model = model_with(policy_record(run), weights.data)
    return export_policy(model, path, _origin_of(run, weights))


def publish(run: Run, model: Model, scorer: Scorer, path: Path, deadline: float) -> bool:
    """Exports the best weights to `path`, unless they fail to beat a policy that is already there.

    The weights are loaded into `model`. Returns whether the file was written.
    """
    if not run.signals().learner_steps and run.config.from_run is None:
        log(run, "evaluator", ["Nothing was learned, so nothing is published."])
        return False
    best = checkpoints.best_weights(run)
    assert best is not None
    model.load_weights(best.data)
    with _one_publisher(path):
        if path.exists() and not _beats_published(run, model, scorer, path, deadline):
            return False
        export_policy(model, path, _origin_of(run, best))
    return True


def _beats_published(run: Run, model: Model, scorer: Scorer, path: Path, deadline: float) -> bool:
    """Whether `model` returns more than the policy in `path`, by `min_gain` if that is set."""
    if (means := scorer.compare(model, ExportedPolicy(path, model.spaces), deadline)) is None:
        log(run, "evaluator", [f"The time limit left none to compare with {path}."])
        return False
    (ours, theirs), min_gain = means, run.config.min_gain
    log(run, "evaluator", [f"On the same seeds: {ours:g}, against {theirs:g} in {path}."])
    return ours - theirs >= min_gain if min_gain else ours > theirs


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


def _origin_of(run: Run, weights: checkpoints.Weights) -> dict[str, Any]:
    """Returns the run, environment, step and score of `weights`, for an export's description.

    An export is made to be passed on, so this names no folder of this machine.
    """
    scored = {one.version: one for one in read_evaluations(run)}
    evaluation, best = scored.get(weights.version), checkpoints.best_weights(run)
    is_best = best is not None and best.version == weights.version
    score = checkpoints.best_score(run) if is_best else evaluation
    event = latest_event(run)
    steps = {version: at for at, version in snapshot_versions(run).items() if event.env_steps}
    steps |= {version: one.env_steps for version, one in scored.items()}
    latest = event.env_steps if weights.learner_steps >= event.learner_steps else None
    place, colon, name = run.config.env.id.rpartition(":")
    return {
        "run": run.name,
        "env": PurePath(place).name + colon + name,
        "env_steps": steps.get(weights.version, latest),
        "learner_steps": weights.learner_steps,
        "eval_return": score and score.return_mean,
        "eval_episodes": score and score.episodes,
    }
