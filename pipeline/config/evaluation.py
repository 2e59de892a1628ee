"""Derives the environment of a run's evaluations from training's and from `eval.env_*`."""

from typing import Any

from replayflow.pipeline.config.layering import merged
from replayflow.pipeline.config.settings import AnyConfig, Config, EvalSettings, changed

_FIELDS = [name for name in EvalSettings.model_fields if name.startswith("env_")]
EVALUATION_ENV = tuple(f"eval.{name}" for name in _FIELDS)
"""The keys of the settings by which that environment may differ from training's."""


def for_evaluation(config: AnyConfig) -> AnyConfig:
    """A copy of `config` whose `env` section describes the environment of the evaluations.

    `eval.opponent` and the `eval.env_*` settings are applied to that section, and are unset in the
    copy.
    """
    own, env = config.eval, config.env
    changes: dict[str, Any] = {"kwargs": merged(env.kwargs, own.env_kwargs)}
    if own.env_id is not None:
        changes = {"id": own.env_id, "kwargs": own.env_kwargs}
        changes |= {"wrappers": (), "max_episode_steps": None}
    if own.env_wrappers is not None:
        changes["wrappers"] = own.env_wrappers
    if own.env_max_episode_steps is not None:
        changes["max_episode_steps"] = own.env_max_episode_steps
        # An argument of this name would win over the setting, so it is changed as well.
        if "max_episode_steps" in changes["kwargs"]:
            changes["kwargs"] = changes["kwargs"] | {"max_episode_steps": own.env_max_episode_steps}
    if own.opponent is not None:
        changes["others"] = own.opponent
    unset = EvalSettings().model_dump(include={*_FIELDS, "opponent"})
    return config.model_copy(
        update={"env": env.model_copy(update=changes), "eval": own.model_copy(update=unset)}
    )


def evaluation_changes(config: Config) -> list[str]:
    """The keys of the `eval.env_*` settings that are in use."""
    return [f"eval.{name}" for name in _FIELDS if getattr(config.eval, name) not in (None, {})]


def with_room_for_episodes(config: AnyConfig, stored: Config) -> AnyConfig:
    """Raises `eval.max_episode_steps` to a longer episode limit that the user has just given.

    `config` is a change of the settings `stored`, which belong to a run that exists.
    """
    limit, cap = for_evaluation(config).env.max_episode_steps or 0, config.eval.max_episode_steps
    is_new_limit = limit != for_evaluation(stored).env.max_episode_steps
    if is_new_limit and limit > cap and cap == stored.eval.max_episode_steps:
        return changed(config, {"eval.max_episode_steps": limit})
    return config
