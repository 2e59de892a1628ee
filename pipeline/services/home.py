"""Finds and makes the home folder, which holds the embedded servers' data and the runs' files.

This is apart from `workspace.py` because a run's owner is started before anything large has been
imported, and needs the folder then.
"""

import os
from pathlib import Path

from replayflow.pipeline.errors import InputError

Folder = str | os.PathLike[str]


def home_folder(home: Folder | None) -> Path:
    """The absolute path of `home`, or else of `REPLAYFLOW_HOME`, or else of `./.replayflow`."""
    return Path(home or os.environ.get("REPLAYFLOW_HOME") or ".replayflow").expanduser().resolve()


def make_folder(home: Path, *parts: str) -> Path:
    """Returns a folder in the home, which it makes if need be, for the user alone to read."""
    folder = home.joinpath(*parts)
    try:
        if not home.exists():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise unusable(home, error) from None
    return folder


def unusable(home: Path, error: OSError) -> InputError:
    """The error to raise for a home that cannot be made or written to."""
    return InputError(f"Cannot use {home} as the home: {error.strerror}.")
