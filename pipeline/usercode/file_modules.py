"""Makes any Python file importable in any process, as a submodule of this module.

The submodule's name is the file's path in hexadecimal. A child that a simulator starts by `spawn`
or `forkserver` knows its functions only by their module's name, so that name must lead to the file.
The file's own name will not do, since another module may have it.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

__path__: list[str] = []


def module_name(file: Path) -> str:
    """The name under which any process can import `file`."""
    return f"{__name__}.{bytes(file).hex()}"


class _Finder:
    """Lets Python's import system find the file behind such a name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, encoded = name.rpartition(".")
        if package != __name__:
            return None
        return importlib.util.spec_from_file_location(name, os.fsdecode(bytes.fromhex(encoded)))


sys.meta_path.append(_Finder())
