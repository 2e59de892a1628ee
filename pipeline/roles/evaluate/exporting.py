"""Writes a run's policy to a file, with a description that says where it came from."""

import math
from pathlib import Path
from typing import Any

from replayflow.pipeline.config.references import short_name
from replayflow.pipeline.model.c.writing import check_translatable, export_c
from replayflow.pipeline.model.exporting import export_policy
from replayflow.pipeline.model.formats import check_export_file, is_c_file
from replayflow.pipeline.roles.evaluate.weights import model_with, policy_record, stored_weights
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import snapshot_versions
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.spaces.legends import Legend


def export(run: Run, which: str | int, path: Path) -> Path:
    """Exports the checkpoint `which` to `path`, and returns the file that describes the export."""
    check_export_file(path)
    if is_c_file(path):
        check_translatable(run.config)
    weights = stored_weights(run, which)
    model, origin = model_with(policy_record(run), weights.data), _origin_of(run, weights)
    if is_c_file(path):
        return export_c(model, path, _legends_of(run.record), origin)
    return export_policy(model, path, origin)


def _legends_of(record: Record) -> dict[str, Legend]:
    """The run's legends. If it has learned from a table, the columns name the elements."""
    legends, data, spaces = dict(record.legends), record.config.data, record.spaces
    for part, names in ((spaces.parts[0], data.obs), (spaces.actions.parts[0], data.action)):
        if not part.path and len(names) == math.prod(part.shape):
            legend = legends.get(part.name, Legend())
            legends[part.name] = legend.model_copy(update={"names": names})
    return legends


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
    data = run.config.data
    return {
        "run": run.name,
        "env": short_name(run.config.env.id),
        "env_steps": steps.get(weights.version, latest),
        "learner_steps": weights.learner_steps,
        "eval_return": score and score.return_mean,
        "eval_return_ci": score and score.return_ci,
        "eval_episodes": score and score.episodes,
        "averaged": weights.fence == checkpoints.AVERAGED,
        **({"columns": {"obs": data.obs, "action": data.action}} if data.obs else {}),
    }
