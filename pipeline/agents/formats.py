"""The file formats of an exported policy. Checking a name needs no torch."""

import importlib.util
import json
from pathlib import Path

from pipeline.errors import InputError
from pipeline.store.files import check_output


def description_of(path: Path) -> Path:
    return path.with_suffix(".json")


def check_policy_file(path: Path) -> None:
    check_output(path, ".pt2", ".onnx")
    beside = description_of(path)
    if beside.exists() and not _is_description(beside):
        raise InputError(f"The policy's description would replace {beside}. Choose another name.")
    needed = ("onnx", "onnxscript", "onnxruntime") if path.suffix.lower() == ".onnx" else ()
    if not all(map(importlib.util.find_spec, needed)):
        raise InputError(f"{path} needs the onnx extra: pip install {' '.join(needed)}")


def _is_description(path: Path) -> bool:
    try:
        return {"format", "inputs", "example"} <= set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
