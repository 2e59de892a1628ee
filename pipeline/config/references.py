"""Lists and rewrites references: the settings that name the user's code, as in `file.py:Class`."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from replayflow.pipeline.config.settings import Config

_POLICIES = ("env.others", "eval.baseline", "eval.opponent")
_SINGLE = ("env.id", "eval.env_id", "agent.kind", "agent.network", *_POLICIES)
_WRAPPERS = ("env.wrappers", "eval.env_wrappers")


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
        place, _, name = reference.rpartition(":")
        file = Path(place)
        if file.suffix != ".py" or not file.is_absolute() or file.is_file():
            return reference
        copy = here / (file.relative_to(there) if file.is_relative_to(there) else file.name)
        return f"{copy}:{name}" if copy.is_file() else reference

    return map_references(config, find)
