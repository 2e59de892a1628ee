"""The home folder. An owner needs it before it has imported anything large."""

import os
from pathlib import Path

from replayflow.pipeline.errors import InputError

Folder = str | os.PathLike[str]


def home_folder(home: Folder | None) -> Path:
    return Path(home or os.environ.get("REPLAYFLOW_HOME") or ".replayflow").expanduser().resolve()


def make_folder(home: Path, *parts: str) -> Path:
    """A folder in the home, made if need be."""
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
    return InputError(f"Cannot use {home} as the home: {error.strerror}.")
