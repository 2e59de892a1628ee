"""Lua scripts, which live in `lua/` folders beside the modules that call them."""

import hashlib
import re
from functools import cached_property
from pathlib import Path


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
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def _read(self, name: str) -> str:
        return (self._folder / f"{name}.lua").read_text(encoding="utf-8")
