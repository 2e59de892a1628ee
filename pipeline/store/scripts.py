"""Lua scripts, which live in `lua/` folders beside the modules that call them."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

_SOURCES: dict[str, str] = {}


class Script:
    """The script `lua/NAME.lua` beside the module at `beside`.

    A line `--#include OTHER` stands for `lua/OTHER.lua`, since Redis has no `require`.
    """

    def __init__(self, beside: str, name: str) -> None:
        self._folder = Path(beside).parent / "lua"
        self._name = name

    @cached_property
    def source(self) -> str:
        return re.sub(r"(?m)^--#include (\w+)$", lambda m: self._read(m[1]), self._read(self._name))

    @cached_property
    def sha(self) -> str:
        sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
        _SOURCES[sha] = self.source
        return sha

    def command(self, keys: Sequence[str], *args: Any) -> tuple[Any, ...]:
        return ("EVALSHA", self.sha, len(keys), *keys, *args)

    def _read(self, name: str) -> str:
        return (self._folder / f"{name}.lua").read_text(encoding="utf-8")


def with_source(command: Sequence[Any]) -> Sequence[Any]:
    """The same command, for a server that may not know its script."""
    return ("EVAL", _SOURCES[command[1]], *command[2:]) if command[0] == "EVALSHA" else command
