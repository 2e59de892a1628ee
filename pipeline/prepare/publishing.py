"""Checks the file for `--publish` when a run starts, so that it does not fail the run's end."""

import os
from pathlib import Path

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Spaces


def check_publish(config: Config, spaces: Spaces) -> None:
    """Refuses a folder that cannot be written to, or a policy there that is for other spaces."""
    if config.publish is None:
        return
    path = Path(config.publish)
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot publish to {path}: {folder} is no folder that can be written to.")
    if path.exists():
        from replayflow.pipeline.model.exporting import ExportedPolicy  # torch is slow to load.

        try:
            ExportedPolicy(path, spaces)
        except InputError as error:
            raise InputError(f"{error}\nPublish to another file, or move this one away.") from None
