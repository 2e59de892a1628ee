"""Stars out the secrets in the environment that a written Minari dataset names.

A run from such a dataset must then be given the real values.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec

from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.store.passwords import STARS, redact_within

STARRED = "starred_settings"
"""The key of a dataset's metadata that lists the settings in which a secret was starred out."""


def without_secrets(spec: EnvSpec | None) -> tuple[EnvSpec | None, list[str]]:
    """`spec` with its secrets starred out, and the settings that held them."""
    if spec is None:
        return None, []
    kwargs = redact_within(spec.kwargs)
    wrappers = tuple(
        dataclasses.replace(one, kwargs=redact_within(one.kwargs))
        for one in spec.additional_wrappers
    )
    starred = [f"env.kwargs.{k}" for k in kwargs if _stars(kwargs[k]) > _stars(spec.kwargs[k])]
    if _stars(wrappers) > _stars(spec.additional_wrappers):
        starred.append("env.wrappers")
    return dataclasses.replace(spec, kwargs=kwargs, additional_wrappers=wrappers), starred


def require_secrets(metadata: Mapping[str, Any], config: Config) -> Config:
    """Returns `config`, unless it still has stars where the dataset's secrets were."""
    values: dict[str, object] = {
        f"env.kwargs.{key}": value for key, value in config.env.kwargs.items()
    }
    values["env.wrappers"] = config.env.wrappers
    if lacking := [key for key in metadata.get(STARRED, ()) if _stars(values.get(key))]:
        raise InputError(
            f"a secret in {' and '.join(lacking)} was starred out as {STARS}; "
            "give the real value with --set"
        )
    return config


def _stars(value: object) -> int:
    return repr(value).count(STARS)
