"""Lists and rewrites references: the settings that name the user's code, as in `file.py:Class`.

An environment's reference may also be `exec:COMMAND`, an FMU, or a JSON file of spaces.
"""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from replayflow.pipeline.config.settings import Config

_POLICIES = ("env.others", "eval.baseline", "eval.opponent")
_SINGLE = ("env.id", "eval.env_id", "agent.kind", "agent.network", *_POLICIES)
_WRAPPERS = ("env.wrappers", "eval.env_wrappers")

PROGRAM_PREFIX = "exec:"
FMU_SUFFIX, SPACES_SUFFIX = ".fmu", ".json"


def is_program(reference: str) -> bool:
    """Whether `reference` is `exec:COMMAND`."""
    return reference.startswith(PROGRAM_PREFIX)


def is_fmu(reference: str) -> bool:
    """Whether `reference` is the path of an FMU."""
    return not is_program(reference) and reference.lower().endswith(FMU_SUFFIX)


def is_foreign(reference: str) -> bool:
    """Whether `reference` names no Python: a program, an FMU, or a file of spaces."""
    return is_program(reference) or reference.lower().endswith((FMU_SUFFIX, SPACES_SUFFIX))


def split_file(reference: str) -> tuple[Path | None, str]:
    """The file that `reference` begins with, if it does, and the rest of it, such as `:Class`."""
    if is_foreign(reference):
        return (None, reference) if is_program(reference) else (Path(reference), "")
    place, colon, name = reference.rpartition(":")
    return (Path(place), colon + name) if place.endswith(".py") else (None, reference)


def program_files(reference: str) -> list[Path]:
    """The program in `exec:COMMAND`, and its first argument if that looks like a script's file."""
    words = []
    with suppress(ValueError):  # Starting the program names this fault.
        words = shlex.split(reference.removeprefix(PROGRAM_PREFIX))
    scripts = [word for word in words[1:2] if re.fullmatch(r"(?!-)[\w ./-]+\.[a-zA-Z]\w*", word)]
    return [Path(word) for word in (*words[:1], *scripts)]


def short_name(reference: str) -> str:
    """`reference` without folders, and without a command's options, which may hold a secret."""
    if is_program(reference):
        return PROGRAM_PREFIX + " ".join(file.name for file in program_files(reference))
    file, rest = split_file(reference)
    return rest if file is None else file.name + rest


def references(config: Config) -> list[str]:
    """The references that a run's roles load. They never load an `ExternalEnv`."""
    keys = [key for key in _SINGLE if not (key == "env.id" and config.env.external)]
    given = [*attrgetter(*keys)(config), *config.metrics.custom]
    wrappers = [one.id for listed in attrgetter(*_WRAPPERS)(config) for one in listed or ()]
    return [*filter(None, given), *wrappers]


def map_references(config: Config, change: Callable[[str], str | None]) -> dict[str, Any]:
    """The settings that hold references, by dotted key, with `change` applied to each reference."""
    return {
        **{key: change(value) for key in _SINGLE if (value := attrgetter(key)(config))},
        **{
            key: [{"id": change(one.id), "kwargs": one.kwargs} for one in wrappers]
            for key in _WRAPPERS
            if (wrappers := attrgetter(key)(config)) is not None
        },
        "metrics.custom": [change(reference) for reference in config.metrics.custom],
    }


def relocations(config: Config, there: Path, here: Path) -> dict[str, Any]:
    """The settings that point a run's references at this machine's copies of its files.

    A run records absolute paths, which another machine may lack. `there` is the folder that the run
    was started in. A file that is not at its path is looked for in `here`, at the same relative
    place.
    """

    def find(reference: str) -> str:
        file, rest = split_file(reference)
        if file is None or not file.is_absolute() or file.is_file():
            return reference
        copy = here / (file.relative_to(there) if file.is_relative_to(there) else file.name)
        return f"{copy}{rest}" if copy.is_file() else reference

    return map_references(config, find)
