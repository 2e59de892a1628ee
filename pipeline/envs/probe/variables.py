"""Remembers the environment variables that a run's script set, for a resume without that script.

The roles inherit such variables, but a process that resumes the run later does not have them.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from replayflow.pipeline.errors import InputError

_NUMBER = re.compile(r"True|False|-?[\d.]+(e[-+]?\d+)?")


def script_variables(files: Iterable[str]) -> dict[str, str]:
    """The variables that this process has set itself, and whose names are in the user's `files`."""
    inherited = psutil.Process().environ()
    source = b"".join(Path(file).read_bytes() for file in files)
    return {
        name: _described(name)
        for name, value in os.environ.items()
        if inherited.get(name) != value
        and re.search(b"['\"]%s['\"]" % re.escape(os.fsencode(name)), source)
    }


def require_variables(stored: Mapping[str, str]) -> None:
    """Refuses to go on without a variable that `script_variables` found. Its value may change."""
    for name in sorted(stored.keys() - os.environ.keys()):
        raise InputError(
            f"The environment variable {name} was {stored[name]} in the script that started this "
            "run, and is not set here, so the simulator may be another. Set it again. If it does "
            "not matter, set env.check=false."
        )


def _described(name: str) -> str:
    """A variable's value if it is a number. Any other may be a secret."""
    return os.environ[name] if _NUMBER.fullmatch(os.environ[name]) else "set"
