"""Lists the names that a compiled function reads, and those whose values it changes."""

import dis
from dataclasses import dataclass, field
from functools import cache
from types import CodeType

_FILLING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
_FILLING_METHODS |= {"pop", "popleft", "remove", "discard", "clear", "sort", "reverse", "fill"}


@dataclass
class Mentions:
    """The names in one function."""

    chains: list[list[str]] = field(default_factory=list)
    """Each global with the attributes and keys that follow it, such as `["args", "prize"]`."""
    words: set[str] = field(default_factory=set)
    """All attributes and keys that it reads."""
    imports: list[str] = field(default_factory=list)
    assigned_on_self: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    """The other globals and attributes that it assigns, and those whose contents it changes."""


@cache
def mentions_in(code: CodeType) -> Mentions:
    """The names in `code`, without those of the functions that are nested in it."""
    found, chain, last_name, previous = Mentions(), list[str](), "", None
    names_by_start = {}  # An assignment to `a.b[i]` starts where `a.b` does in the source.
    for one in dis.get_instructions(code):
        kind, word, start = one.opname, one.argval, one.positions and one.positions[::2]
        if kind == "LOAD_GLOBAL":
            found.chains.append(chain := [word])
            names_by_start[start] = last_name = word
        elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            if word in _FILLING_METHODS:
                found.changed.add(names_by_start.get(start, last_name))
            found.words.add(word)
            chain.append(word)
            names_by_start[start] = last_name = word
        elif kind == "LOAD_CONST" and isinstance(word, str):
            found.words.add(word)
            chain.append(word)
        elif kind != "EXTENDED_ARG":
            chain, last_name = [], ""
            if kind == "STORE_ATTR" and _loads_self(previous):
                found.assigned_on_self.add(word)
            elif kind in ("STORE_ATTR", "STORE_GLOBAL"):
                found.changed.add(word)
            elif kind in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
                found.changed.add(names_by_start.get(start, ""))
            elif kind == "IMPORT_NAME":
                found.imports.append(word)
        previous = previous if kind == "EXTENDED_ARG" else one
    return found


def _loads_self(instruction: dis.Instruction | None) -> bool:
    """Whether `instruction` loads `self` last. Newer Pythons load two variables at once."""
    return instruction is not None and instruction.argrepr.rpartition(" ")[2] == "self"
