"""The names of an exported policy's file and of the one that describes it. This needs no torch."""

import importlib.util
import json
import re
from pathlib import Path
from typing import Any

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.store.files import check_output
from replayflow.pipeline.usercode.policy_names import EXPORT_SUFFIXES

C_SUFFIX = ".c"
C_MARK = "/* Written by `replayflow export`, which replaces this file when it is run again. */"
"""The first line of both files of an export in C."""


def is_c_file(path: Path) -> bool:
    """Whether `path` asks for an export in C."""
    return path.suffix.lower() == C_SUFFIX


def header_of(path: Path) -> Path:
    """The header of the export in C at `path`."""
    return path.with_suffix(".h")


def check_export_file(path: Path) -> None:
    """Refuses a name that no export can be written to, in any format."""
    check_output(path, *EXPORT_SUFFIXES, C_SUFFIX)
    (check_c_file if is_c_file(path) else check_policy_file)(path)


def check_c_file(path: Path) -> None:
    """Refuses a name that gives no name in C, or whose files would replace the user's own code."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", path.stem):
        raise InputError(
            f"{path}: the names in C begin with the file's, so that must begin with a letter, and "
            "have only ASCII letters, digits, dots, dashes and underscores."
        )
    for file in (path, header_of(path)):
        written = file.read_bytes() if file.is_file() else b""
        if file.is_dir() or (written and C_MARK.encode() not in written[:1000]):
            raise InputError(
                f"The export would replace {file}, which is none. Choose another name."
            )


def description_of(path: Path) -> Path:
    """The file that describes the export `path`, or will once that is written.

    It is `STEM.json`, unless that describes another export. Then it is `NAME.json`, as in
    `policy.onnx.json`.
    """
    short, long = _places_of(path)
    if _export_of(long) == path:
        return long
    for place in (short, long):
        if _export_of(place) in (None, path):
            return place
    raise InputError(f"{short} and {long} describe other exports. Choose another name.")


def check_policy_file(path: Path) -> None:
    """Refuses a name that a `.pt2` or `.onnx` export cannot be written to."""
    check_output(path, *EXPORT_SUFFIXES)
    beside = description_of(path)
    if beside.exists() and _read_description(beside) is None:
        raise InputError(f"The policy's description would replace {beside}. Choose another name.")
    needed = ("onnx", "onnxscript", "onnxruntime") if path.suffix.lower() == ".onnx" else ()
    if not all(map(importlib.util.find_spec, needed)):
        raise InputError(f"{path} needs the onnx extra: pip install {' '.join(needed)}")


def _places_of(export: Path) -> tuple[Path, Path]:
    """The short and the long name that an export's description may have."""
    return export.with_suffix(".json"), export.with_name(f"{export.name}.json")


def _export_of(description: Path) -> Path | None:
    """The existing export that `description` is of, if any.

    A description names its export. If no export beside it has that name, it is taken to be of the
    newest one that has no other description.
    """
    if (about := _read_description(description)) is None:
        return None
    exports = [
        file
        for file in description.parent.iterdir()
        if file.suffix.lower() in EXPORT_SUFFIXES
        and description in _places_of(file)
        and file.exists()
    ]
    if named := [file for file in exports if file.name == about.get("file")]:
        return named[0]
    undescribed = [
        file
        for file in exports
        if (long := _places_of(file)[1]) == description or not long.exists()
    ]
    return max(undescribed, key=lambda file: file.stat().st_mtime_ns, default=None)


def _read_description(path: Path) -> dict[str, Any] | None:
    """The contents of `path`, or None unless it is the description of an export."""
    try:
        about = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    is_one = isinstance(about, dict) and about.keys() >= {"format", "inputs", "example"}
    return about if is_one else None
