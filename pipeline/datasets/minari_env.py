"""Converts between the environment that a Minari dataset names and a run's `env` settings."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.vector import VectorEnv

from replayflow.pipeline.config import Config, changed, limits
from replayflow.pipeline.config.layering import merged, same
from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.datasets.minari_folder import (
    anchored_source,
    is_minari,
    open_dataset,
    reading,
)
from replayflow.pipeline.datasets.minari_secrets import require_secrets
from replayflow.pipeline.envs.make import registry
from replayflow.pipeline.envs.make.external import ExternalEnv
from replayflow.pipeline.envs.make.recipe import Recipe
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import load_object


def recorded(source: str) -> ExternalEnv:
    """An `ExternalEnv` with a dataset's spaces, for a run whose dataset names no environment.

    Records name this function as their `env.id`, so moving it takes a migration.
    """
    dataset = open_dataset(source)
    return ExternalEnv(dataset.observation_space, dataset.action_space)


def with_minaris_env(config: Config) -> Config:
    """Fills in the environments that a preloaded Minari dataset names. The user's settings win."""
    source = config.preload and anchored_source(config.preload)
    if not source or not is_minari(source):
        return config
    dataset = open_dataset(source)
    if config.env.id is not None:
        return _in_recorded_form(config, dataset.observation_space)
    lack, metadata = f"{source} names no environment", dataset.storage.metadata
    if dataset.env_spec is not None:
        try:
            with reading(source):
                training = _Named.of(metadata["env_spec"], config.env)
            own = require_secrets(metadata, changed(config, _for_training(training)))
        except InputError as error:
            lack = f"{source} names {dataset.env_spec.id}, which cannot be made here ({error})"
        else:
            own = changed(own, _for_evaluations(source, metadata, training, config))
            return _in_recorded_form(own, dataset.observation_space)
    if config.collect.collectors and "collectors" in config.collect.model_fields_set:
        raise InputError(f"{lack}, so collectors have nothing to step. Give ENV.")
    if config.learner_steps is None and config.steps is None:
        raise InputError(
            f"{lack}. Give ENV, or --learner-steps to learn without one, or --steps to go on with "
            "an Actor."
        )
    warnings.warn(f"{lack}, so no episode is played.", stacklevel=1)
    return changed(config, {"env.id": f"{__name__}:recorded", "env.kwargs": {"source": source}})


def spec_of(recipe: Recipe) -> EnvSpec | None:
    """The spec from which `gymnasium.make` would make this environment, or None if it cannot."""
    settings = recipe.settings
    if not registry.is_gymnasium_id(str(settings.id)):
        return None
    spec = recipe.target()
    kwargs = recipe.kwargs_for(spec)
    # Atari's vector environment preprocesses frames, which its single one does not.
    is_atari = str(spec.vector_entry_point).startswith("ale_py") and recipe.native_vector(spec)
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


@dataclass(frozen=True)
class _Named:
    """An environment that a dataset names, with the user's `env` settings laid over it."""

    id: str
    registered: EnvSpec
    kwargs: dict[str, Any]
    """All its arguments, those that it was registered with too."""
    wrappers: list[dict[str, Any]]
    limit: int | None

    @classmethod
    def of(cls, spec_json: str, given: EnvSettings) -> Self:
        """Reads a dataset's spec.

        Its id is looked up in Gymnasium's registry, so the entry point in the file is never called.
        """
        spec = json.loads(spec_json)
        env_id = spec["id"]
        try:
            known = registry.find_spec(env_id)
        except InputError:
            package = str(spec.get("entry_point")).partition(":")[0].partition(".")[0]
            if not package.isidentifier() or package == "__main__":
                raise
            known = registry.find_spec(env_id := f"{package}:{env_id}")
        if "wrappers" in given.model_fields_set:
            wrappers = [wrapper.model_dump() for wrapper in given.wrappers]
        else:
            added = spec["additional_wrappers"][len(known.additional_wrappers) :]
            wrappers = list(map(_wrapper_settings, added))
        kwargs = _as_stored(known.kwargs) | (spec.get("kwargs") or {})
        kwargs.pop("render_mode", None)
        limit = given.max_episode_steps or spec.get("max_episode_steps")
        return cls(env_id, known, merged(kwargs, given.kwargs), wrappers, limit)

    def kwargs_beyond(self, usual: Mapping[str, Any]) -> dict[str, Any]:
        """Those of its arguments that are not the same in `usual`."""
        return {k: v for k, v in self.kwargs.items() if k not in usual or not same(usual[k], v)}

    @property
    def own_kwargs(self) -> dict[str, Any]:
        """Those of its arguments that it was not registered with."""
        return self.kwargs_beyond(_as_stored(self.registered.kwargs))

    def settings_of_merging(self) -> dict[str, Any]:
        """Turns merging off where it would bring back a registered key that the dataset lacks."""
        usual, own = _as_stored(self.registered.kwargs), self.own_kwargs
        return {} if merged(usual, own) == usual | own else {"env.merge_registered": False}


def _for_training(env: _Named) -> dict[str, Any]:
    """The `env` settings that make this environment."""
    settings: dict[str, Any] = {
        "env.id": env.id,
        "env.kwargs": env.own_kwargs,
        "env.wrappers": env.wrappers,
    }
    if env.limit != env.registered.max_episode_steps:
        settings["env.max_episode_steps"] = env.limit
    return settings | env.settings_of_merging()


def _for_evaluations(
    source: str, metadata: Mapping[str, Any], training: _Named, given: Config
) -> dict[str, Any]:
    """The `eval` settings that give the dataset's evaluation environment, if it has one."""
    spec_json = metadata.get("eval_env_spec")
    if spec_json is None or given.eval.env_id is not None:
        return {}
    try:
        with reading(source):
            env = _Named.of(spec_json, given.env)
    except InputError as error:
        if given.eval.episodes == 0:
            return {}
        raise InputError(
            f"The environment that {source} names for evaluations cannot be made here ({error}). "
            "Name another with eval.env_id, or give ENV, or set eval.episodes=0."
        ) from None
    kwargs, settings = env.kwargs_beyond(training.kwargs), env.settings_of_merging()
    if env.id == training.id and merged(training.kwargs, kwargs) == env.kwargs:
        inherited_wrappers, inherited_limit = training.wrappers, training.limit
    else:
        settings["eval.env_id"], kwargs = env.id, env.own_kwargs
        inherited_wrappers, inherited_limit = [], env.registered.max_episode_steps
    settings["eval.env_kwargs"] = merged(kwargs, given.eval.env_kwargs)
    if env.wrappers != inherited_wrappers and given.eval.env_wrappers is None:
        settings["eval.env_wrappers"] = env.wrappers
    if env.limit != inherited_limit and given.eval.env_max_episode_steps is None:
        settings["eval.env_max_episode_steps"] = env.limit or limits.STEPS
    return settings


def _in_recorded_form(config: Config, observation_space: gymnasium.Space[Any]) -> Config:
    """Turns an id's own vector environment off if it cannot have made the recorded observations.

    Minari records a single environment. Atari's vector environment has other arguments than that,
    and shrinks and stacks the frames.
    """
    env = config.env
    if (
        config.gives("env.native_vector")
        or env.wrappers
        or not registry.is_gymnasium_id(str(env.id))
    ):
        return config
    with WorkingFolder(), own_globals(0):
        spec = (recipe := Recipe(env)).target()
        if not (spec.entry_point and recipe.native_vector(spec)):
            return config
        with suppress(Exception), closing(recipe.make(1)) as vector:
            if (
                isinstance(vector, VectorEnv)
                and vector.single_observation_space.shape == observation_space.shape
            ):
                return config
    return changed(config, {"env.native_vector": False})


def _wrapper_settings(spec: Mapping[str, Any]) -> dict[str, Any]:
    if spec["kwargs"] is None or not _is_plain_wrapper(spec["entry_point"]):
        raise InputError(f"its wrapper {spec['name']} cannot be made again")
    return {"id": spec["entry_point"], "kwargs": spec["kwargs"]}


def _as_stored(kwargs: dict[str, Any]) -> dict[str, Any]:
    """A registration's arguments as JSON gives them back, to compare them with a dataset's."""
    return dict(json.loads(json.dumps(kwargs, default=repr)))


def _is_plain_wrapper(reference: str) -> bool:
    """Whether `reference` names a `gymnasium.Wrapper` in an importable module."""
    module = reference.rpartition(":")[0]
    if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        return False
    factory = load_object(reference)
    return isinstance(factory, type) and issubclass(factory, gymnasium.Wrapper)
