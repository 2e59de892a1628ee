"""The settings that name the user's own code."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from pipeline.config.settings import Config

_SINGLE = ("env.id", "agent.kind", "agent.network")


def references(config: Config) -> list[str]:
    """Those that the roles load."""
    keys = [key for key in _SINGLE if not (key == "env.id" and config.env.external)]
    given = [*attrgetter(*keys)(config), *config.metrics.custom]
    return [*filter(None, given), *(wrapper.id for wrapper in config.env.wrappers)]


def map_references(config: Config, change: Callable[[str], str | None]) -> dict[str, Any]:
    """Settings, by dotted key, in which each reference has gone through `change`."""
    wrappers = [{"id": change(one.id), "kwargs": one.kwargs} for one in config.env.wrappers]
    return {
        **{key: change(value) for key in _SINGLE if (value := attrgetter(key)(config))},
        "env.wrappers": wrappers,
        "metrics.custom": [change(reference) for reference in config.metrics.custom],
    }


def relocations(config: Config, there: Path, here: Path) -> dict[str, Any]:
    """Settings that name this machine's copies of the user's files.

    A run records absolute paths. A file that is not at its path is looked for in `here`, as it lay
    in `there`, the folder that the run was started in.
    """

    def find(reference: str) -> str:
        place, _, name = reference.rpartition(":")
        file = Path(place)
        if file.suffix != ".py" or not file.is_absolute() or file.is_file():
            return reference
        copy = here / (file.relative_to(there) if file.is_relative_to(there) else file.name)
        return f"{copy}:{name}" if copy.is_file() else reference

    return map_references(config, find)
