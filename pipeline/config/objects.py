"""Names Python objects in settings, so that other processes can load them again."""

import sys
from pathlib import Path
from typing import Any

MEMORY_PREFIX = "memory:"

IN_MEMORY: dict[str, Any] = {}
"""Objects that only this process can reach, such as a notebook's, by their reference."""


def reference_to(target: Any) -> str:
    """The name by which settings refer to `target`.

    It is `module:name` or `file.py:name` if `target` can be imported. Otherwise it is a `memory:`
    reference, and `IN_MEMORY` keeps the object.
    """
    # An instance, such as a FunctionEnv, is looked for beside the functions that it holds.
    parts = [target] if callable(target) else list(getattr(target, "__dict__", {}).values())
    homes = [getattr(part, "__module__", "") for part in parts if callable(part)]
    for home in [*homes, "__main__"]:
        module = sys.modules.get(home)
        file = getattr(module, "__file__", None)
        if file is None or not Path(file).is_file():
            continue
        for name, value in vars(module).items():
            if value is target:
                top_level = home == "__main__" or not module.__package__  # type: ignore[union-attr]
                return f"{Path(file).resolve() if top_level else home}:{name}"
    reference = (
        f"{MEMORY_PREFIX}{getattr(target, '__name__', type(target).__name__)}@{id(target):x}"
    )
    IN_MEMORY[reference] = target
    return reference
