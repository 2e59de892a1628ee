"""The settings that name the user's own code."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from pipeline.config.settings import Config

_SINGLE = ("env.id", "agent.kind", "agent.network")


def references(config: Config) -> list[str]:
    given = [*attrgetter(*_SINGLE)(config), *config.metrics.custom]
    return [*filter(None, given), *(wrapper.id for wrapper in config.env.wrappers)]


def map_references(config: Config, change: Callable[[str], str | None]) -> dict[str, Any]:
    """Settings, by dotted key, in which each reference has gone through `change`."""
    wrappers = [{"id": change(one.id), "kwargs": one.kwargs} for one in config.env.wrappers]
    return {
        **{key: change(value) for key in _SINGLE if (value := attrgetter(key)(config))},
        "env.wrappers": wrappers,
        "metrics.custom": [change(reference) for reference in config.metrics.custom],
    }
