"""Finds the weights that a user names as `best`, `last` or a step, and builds their model."""

from typing import Literal

from pydantic import TypeAdapter, ValidationError

from replayflow.pipeline.config.values import Count
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.runs import checkpoints
from replayflow.pipeline.runs.checkpoints import nearest_snapshot
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.usercode.folder import WorkingFolder

Which = Literal["best", "last"] | int
"""The name of a checkpoint. A number asks for the snapshot nearest to that step."""
_WHICH: TypeAdapter[Which] = TypeAdapter(Literal["best", "last"] | Count)


def load_model(run: Run, which: str | int) -> Model:
    """Returns a torch model that holds the checkpoint `which` of `run`."""
    return model_with(policy_record(run), stored_weights(run, which).data)


def stored_weights(run: Run, which: str | int) -> checkpoints.Weights:
    """Returns the weights of the checkpoint `which`, as the user has spelled it."""
    try:
        which = _WHICH.validate_python(which)
    except ValidationError:
        raise InputError(
            f"The checkpoint is 'best', 'last' or a number of steps; got {which!r}."
        ) from None
    run.require_single()
    if isinstance(which, int):
        return nearest_snapshot(run, which)
    weights = (checkpoints.best_or_newest if which == "best" else checkpoints.newest_weights)(run)
    if weights is None and checkpoints.newest_weights(run):
        raise InputError(
            f"No weights of {run.name!r} have beaten its baseline, so it has no best ones. Its "
            "checkpoint 'last' has not passed."
        )
    if weights is None:
        raise InputError(f"The run {run.name!r} has no weights yet.")
    return weights


def model_with(record: Record, weights: bytes) -> Model:
    """Builds the torch model that `record` describes, and loads `weights` into it."""
    record.find_users_code()
    with WorkingFolder(record.working_folder):  # The agent's file may be the simulator's.
        model = torch_model(record.config, record.spaces)
    model.load_weights(weights)
    return model


def policy_record(run: Run) -> Record:
    """Returns the run's record, with the spaces that its trained policy takes.

    The rows of an `ExternalEnv` always have room for an action mask, but its policy takes one only
    if the run has been given one.
    """
    is_unmasked = run.record.has_optional_masks and not run.state().masked
    spaces = run.record.spaces.without_info_mask() if is_unmasked else run.record.spaces
    return run.record.model_copy(update={"spaces": spaces})
