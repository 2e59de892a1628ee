"""Reads the name of a policy, as `compare` and `--baseline` take it."""

import os
from pathlib import Path
from typing import Any, Literal

from replayflow.pipeline.config.objects import reference_to
from replayflow.pipeline.config.references import is_program
from replayflow.pipeline.usercode.loading import anchored

PolicyKind = Literal["random", "export", "rule", "run"]

EXPORT_SUFFIXES = (".pt2", ".onnx")


def policy_kind(name: str) -> PolicyKind:
    """What `name` stands for. A run whose name reads as something else is named as `RUN@best`."""
    if name == "random":
        return "random"
    if Path(name).suffix.lower() in EXPORT_SUFFIXES and not is_program(name):
        return "export"
    return "rule" if ":" in name or name.endswith(".py") else "run"


def policy_name(given: Any) -> str:
    """The name of a policy that is given in Python: as text, a path, a function or a class."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else reference_to(given)


def run_policy_name(run: str, checkpoint: str | int = "best") -> str:
    """The shortest name that stands for a checkpoint of `run`."""
    return run if checkpoint == "best" and policy_kind(run) == "run" else f"{run}@{checkpoint}"


def anchored_policy(name: str) -> str:
    """`name` with the path of its file made absolute, if it has one."""
    is_export = policy_kind(name) == "export"
    return str(Path(name).expanduser().resolve()) if is_export else anchored(name)
