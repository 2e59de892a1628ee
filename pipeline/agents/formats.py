"""The file formats of an exported policy. Checking a name needs no torch."""

import importlib.util
from pathlib import Path

from pipeline.errors import InputError
from pipeline.store.files import check_output


def check_policy_file(path: Path) -> None:
    check_output(path, ".pt2", ".onnx")
    needed = ("onnx", "onnxscript", "onnxruntime") if path.suffix.lower() == ".onnx" else ()
    if not all(map(importlib.util.find_spec, needed)):
        raise InputError(f"{path} needs the onnx extra: pip install {' '.join(needed)}")
