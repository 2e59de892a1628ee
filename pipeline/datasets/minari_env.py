"""Between the environment that a Minari dataset names and a run's `env` settings."""

import dataclasses
import json
import warnings
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from pipeline.config import Config, changed
from pipeline.datasets.minari_folder import anchored_source, is_minari, open_dataset, reading
from pipeline.envs import registry
from pipeline.envs.external import ExternalEnv
from pipeline.envs.recipe import Recipe
from pipeline.envs.usercode import load_object
from pipeline.errors import InputError


def recorded(source: str) -> ExternalEnv:
    """The `env.id` of a run whose dataset names no environment."""
    dataset = open_dataset(source)
    return ExternalEnv(dataset.observation_space, dataset.action_space)


def with_datasets_env(config: Config) -> Config:
    """Where no environment is given, the preloaded dataset's own. The user's settings win."""
    source = config.preload and anchored_source(config.preload)
    if config.env.id is not None or not source or not is_minari(source):
        return config
    dataset = open_dataset(source)
    lack = f"{source} names no environment"
    if dataset.env_spec is not None:
        with reading(source):
            for_evaluation = json.loads(dataset.storage.metadata.get("eval_env_spec", "{}"))
        try:
            return changed(config, _settings(dataset.env_spec, for_evaluation, config))
        except InputError as error:
            lack = f"{source} names {dataset.env_spec.id}, which cannot be made here ({error})"
    if config.collect.collectors and "collectors" in config.collect.model_fields_set:
        raise InputError(f"{lack}, so collectors have nothing to step. Give ENV.")
    if config.learner_steps is None and config.steps is None:
        raise InputError(
            f"{lack}. Give ENV, or --learner-steps to learn without one, or --steps to go on with "
            "an Actor."
        )
    warnings.warn(f"{lack}, so nothing is evaluated.", stacklevel=1)
    return changed(config, {"env.id": f"{__name__}:recorded", "env.kwargs": {"source": source}})


def spec_of(recipe: Recipe) -> EnvSpec | None:
    """What `gymnasium.make` would make this environment from, if anything."""
    settings = recipe.settings
    if not registry.is_gymnasium_id(str(settings.id)):
        return None
    spec, kwargs = recipe.target(), dict(settings.kwargs)
    # Atari's vector environment preprocesses frames, which its single one does not.
    is_atari = str(spec.vector_entry_point).startswith("ale_py")
    if is_atari or not isinstance(spec.entry_point, str) or ".py:" in spec.entry_point:
        return None
    if not all(_is_plain_wrapper(wrapper.id) for wrapper in settings.wrappers):
        return None
    wrappers = [WrapperSpec(w.id.rpartition(":")[2], w.id, w.kwargs) for w in settings.wrappers]
    limit = kwargs.pop("max_episode_steps", settings.max_episode_steps) or spec.max_episode_steps
    named: EnvSpec = dataclasses.replace(
        spec,
        kwargs=spec.kwargs | kwargs,
        max_episode_steps=limit,
        additional_wrappers=(*spec.additional_wrappers, *wrappers),
    )
    return named


def _settings(spec: EnvSpec, for_evaluation: dict[str, Any], config: Config) -> dict[str, Any]:
    """The id is looked up here, so the file's own entry point is never called."""
    env_id = spec.id
    try:
        known = registry.find_spec(env_id)
    except InputError:
        package = str(spec.entry_point).partition(":")[0].partition(".")[0]
        if not package.isidentifier() or package == "__main__":
            raise
        known = registry.find_spec(env_id := f"{package}:{env_id}")
    wrappers = spec.additional_wrappers[len(known.additional_wrappers) :]
    for wrapper in wrappers:
        if wrapper.kwargs is None or not _is_plain_wrapper(wrapper.entry_point):
            raise InputError(f"its wrapper {wrapper.name} cannot be made again")
    settings: dict[str, Any] = {
        "env.id": env_id,
        "env.kwargs": _differing(spec.kwargs, known.kwargs) | config.env.kwargs,
    }
    if "wrappers" not in config.env.model_fields_set:
        settings["env.wrappers"] = [{"id": w.entry_point, "kwargs": w.kwargs} for w in wrappers]
    if spec.max_episode_steps != known.max_episode_steps and not config.env.max_episode_steps:
        settings["env.max_episode_steps"] = spec.max_episode_steps
    if for_evaluation.get("id") == spec.id:
        own = _differing(for_evaluation.get("kwargs") or {}, spec.kwargs)
        own = {key: value for key, value in own.items() if key not in config.env.kwargs}
        settings["eval.env_kwargs"] = own | config.eval.env_kwargs
    return settings


def _differing(kwargs: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    """They are compared as JSON, which is how `kwargs` were stored."""
    usual = json.loads(json.dumps(usual, default=repr))
    return {
        key: value
        for key, value in kwargs.items()
        if key != "render_mode" and (key not in usual or usual[key] != value)
    }


def _is_plain_wrapper(reference: str) -> bool:
    """A `gymnasium.Wrapper` in an importable module."""
    module = reference.rpartition(":")[0]
    if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        return False
    factory = load_object(reference)
    return isinstance(factory, type) and issubclass(factory, gymnasium.Wrapper)
