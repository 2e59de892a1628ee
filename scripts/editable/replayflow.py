"""Loads the checkout's package in an editable install.

Such an install puts this folder on Python's path. With the checkout's root there, `flows`,
`pipeline` and `cli` would be top-level names again, and hide a project's own.
"""

import importlib.util
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location(
    __name__, Path(__file__).parents[2] / "replayflow" / "__init__.py"
)
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
