"""Where an exported policy came from."""

from pathlib import PurePath
from typing import Any

from pipeline.runs import checkpoints
from pipeline.runs.evaluations import evaluation_of
from pipeline.runs.run import Run
from pipeline.runs.status import latest_event


def origin_of(run: Run, weights: checkpoints.Weights) -> dict[str, Any]:
    """The run, environment, step and score of `weights`. It names no folder of this machine."""
    evaluation, best = evaluation_of(run, weights.version), checkpoints.best_weights(run)
    is_best = best is not None and best.version == weights.version
    score = checkpoints.best_score(run) if is_best else evaluation
    event = latest_event(run)
    is_latest = weights.learner_steps >= event.learner_steps
    place, colon, name = str(run.config.env.id).rpartition(":")
    return {
        "run": run.name,
        "env": PurePath(place).name + colon + name,
        "env_steps": evaluation.env_steps if evaluation else event.env_steps if is_latest else None,
        "learner_steps": weights.learner_steps,
        "eval_return": score and score.return_mean,
        "eval_episodes": score and score.episodes,
    }
