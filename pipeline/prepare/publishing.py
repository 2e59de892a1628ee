"""Checks the file for `--publish` when a run starts, so that it does not fail the run's end."""

import os
from pathlib import Path

import numpy as np

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces

_PROBES = 64
_PROBE_SCALES = (0.1, 1, 10, 1000)


def check_publish(config: Config, spaces: Spaces) -> None:
    """Refuses a folder that cannot be written to, or a policy there that is for other spaces."""
    if config.publish is None:
        return
    path = Path(config.publish)
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot publish to {path}: {folder} is no folder that can be written to.")
    if path.exists():
        try:
            _try_policy(path, spaces)
        except InputError as error:
            raise InputError(f"{error}\nPublish to another file, or move this one away.") from None


def _try_policy(path: Path, spaces: Spaces) -> None:
    """Refuses an export that fails on this environment's observations, or gives unknown choices.

    An export does not list its choices, so it is shown varied inputs to bring them out.
    """
    from replayflow.pipeline.model.exporting import ExportedPolicy  # torch takes seconds to load.
    from replayflow.pipeline.model.model import example_inputs

    policy, rng = ExportedPolicy(path, spaces), np.random.default_rng(0)
    obs = example_inputs(spaces, _PROBES)
    for part in spaces.inputs:
        if np.dtype(part.dtype).kind == "f" and part not in spaces.mask_parts:
            scales = rng.choice(_PROBE_SCALES, (_PROBES, *[1] * len(part.shape)))
            obs[part.name] = (scales * rng.normal(size=obs[part.name].shape)).astype(part.dtype)
    actions = spaces.actions.flatten(policy.act(policy.recall(obs, None)[0]))
    for action in spaces.actions.discrete_parts:
        values, (low, high) = actions[action.name], action.bounds()
        if (outside := (values < low) | (values > high)).any():
            raise InputError(
                f"{path} is not a policy for this environment: it gives {action.name} "
                f"{values[outside][0]}, and the choices are {low} to {high}."
            )
