"""Loads Lua scripts, which live in `lua/` folders beside the modules that call them."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import hiredis

MOST_ARGUMENTS = 3999
"""The most words in a command, including its name. ElastiCache Serverless takes no more."""

_SOURCES: dict[str, str] = {}


class Script:
    """The script `lua/NAME.lua` in the folder of the module whose file is `beside`.

    A line `--#include OTHER` is replaced by `lua/OTHER.lua`, since Redis has no `require`.
    """

    def __init__(self, beside: str, name: str) -> None:
        self._folder = Path(beside).parent / "lua"
        self._name = name

    @cached_property
    def source(self) -> str:
        """The text of the script, with its includes filled in."""
        return re.sub(r"(?m)^--#include (\w+)$", lambda m: self._read(m[1]), self._read(self._name))

    @cached_property
    def sha(self) -> str:
        """The hash by which Redis knows the script."""
        return _register(self.source)

    def command(self, keys: Sequence[str], *args: Any) -> tuple[Any, ...]:
        """The command that runs the script. If it would be too long, `args` become one word."""
        command = ("EVALSHA", self.sha, len(keys), *keys, *args)
        if len(command) <= MOST_ARGUMENTS:
            return command
        return ("EVALSHA", self._unpacking_sha, len(keys), *keys, hiredis.pack_command(args))

    @cached_property
    def _unpacking_sha(self) -> str:
        """The hash of a variant of the script that first unpacks its arguments from one word."""
        flags, _, body = self.source.partition("\n")
        return _register(f"{flags}\n{Script(__file__, 'packed_arguments').source}{body}")

    def _read(self, name: str) -> str:
        return (self._folder / f"{name}.lua").read_text(encoding="utf-8")


def with_source(command: Sequence[Any]) -> Sequence[Any]:
    """Turns an `EVALSHA` into an `EVAL`, for a server that may not know the script yet.

    Any other command is returned as it is.
    """
    return ("EVAL", _SOURCES[command[1]], *command[2:]) if command[0] == "EVALSHA" else command


def _register(source: str) -> str:
    """Returns the hash of a script, and remembers its source for `with_source`."""
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    _SOURCES[sha] = source
    return sha
