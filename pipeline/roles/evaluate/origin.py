"""Where an exported policy came from."""

from pathlib import PurePath
from typing import Any

from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.snapshots import snapshot_versions
from replayflow.pipeline.runs.status import latest_event


def origin_of(run: Run, weights: checkpoints.Weights) -> dict[str, Any]:
    """The run, environment, step and score of `weights`. It names no folder of this machine."""
    scored = {one.version: one for one in read_evaluations(run)}
    evaluation, best = scored.get(weights.version), checkpoints.best_weights(run)
    is_best = best is not None and best.version == weights.version
    score = checkpoints.best_score(run) if is_best else evaluation
    event = latest_event(run)
    steps = {version: at for at, version in snapshot_versions(run).items() if event.env_steps}
    steps |= {version: one.env_steps for version, one in scored.items()}
    latest = event.env_steps if weights.learner_steps >= event.learner_steps else None
    place, colon, name = str(run.config.env.id).rpartition(":")
    return {
        "run": run.name,
        "env": PurePath(place).name + colon + name,
        "env_steps": steps.get(weights.version, latest),
        "learner_steps": weights.learner_steps,
        "eval_return": score and score.return_mean,
        "eval_episodes": score and score.episodes,
    }
