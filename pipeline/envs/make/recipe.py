"""Makes an environment from whatever `env.id` names."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.layering import copied, merged
from replayflow.pipeline.config.objects import IN_MEMORY, MEMORY_PREFIX
from replayflow.pipeline.config.references import is_foreign
from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.config.values import WrapperSettings
from replayflow.pipeline.envs.copies import Vector
from replayflow.pipeline.envs.make import registry
from replayflow.pipeline.envs.make.external import ExternalEnv, ExternalError
from replayflow.pipeline.envs.make.foreign import foreign_target
from replayflow.pipeline.envs.make.function import FunctionEnv
from replayflow.pipeline.envs.make.scalar import ScalarEnv
from replayflow.pipeline.envs.worlds.world import World, has_agents, world_of
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import (
    check_arguments,
    is_as_in_a_role,
    load_module,
    load_object,
    parameters_of,
)

_CLIPPING = "reward_clipping"


@dataclass(frozen=True)
class Recipe:
    """All that a process needs to make a run's environment."""

    settings: EnvSettings
    whole_info: bool = False
    """Whether all of a step's info is passed on, as the user's own metrics need it."""
    registration: registry.Registration | None = None
    folder: str | None = None
    """The simulator's working folder, or None for that of the process."""
    timeout_seconds: float = math.inf
    """How long a simulator that is a program may take to answer."""

    @classmethod
    def plain(cls, config: Config) -> "Recipe":
        """The recipe of `config.env`, as far as the settings alone give it."""
        timeout_seconds = config.collect.step_timeout_seconds
        return cls(config.env, bool(config.metrics.custom), timeout_seconds=timeout_seconds)

    @classmethod
    def of(cls, config: Config) -> "Recipe":
        """The recipe of `config.env`.

        Each process has its own Gymnasium registry, so the recipe records what an id stands for in
        this one. A registration that cannot be written down is kept in memory.
        """
        recipe, env_id = cls.plain(config), config.env.id
        if env_id is None or not registry.is_gymnasium_id(env_id):
            return recipe
        with WorkingFolder():
            spec, place = recipe.target(), env_id.rpartition(":")[0]
            if place and is_as_in_a_role(load_module(place)):
                return recipe  # Importing that module gives every process the same.
            registration = registry.Registration.of(env_id, spec)
        if registration is not None or place:
            return dataclasses.replace(recipe, registration=registration)
        IN_MEMORY[reference := f"{MEMORY_PREFIX}{env_id}@{id(spec):x}"] = spec
        return dataclasses.replace(recipe, settings=config.env.model_copy(update={"id": reference}))

    def target(self) -> Any:
        """Loads what `env.id` names: a Gymnasium spec, or what makes or is an environment."""
        reference = self.settings.id
        if reference is None:
            raise InputError(
                "Name an environment, as in `replayflow train CartPole-v1`, or set env.id."
            )
        if is_foreign(reference):
            return foreign_target(reference, self.timeout_seconds)
        if registry.is_gymnasium_id(reference):
            return registry.find_spec(reference, self.registration)
        return registry.registered_again(reference) or registry.load(reference)

    def references(self) -> tuple[str, ...]:
        """The names of the code that another process imports to make the environment.

        There are none if the environment exists only in this process's memory.
        """
        named = [str(self.settings.id), *(wrapper.id for wrapper in self.settings.wrappers)]
        if self.settings.id is None or named[0].startswith(MEMORY_PREFIX):
            return ()
        if registry.is_gymnasium_id(named[0]):
            with WorkingFolder(self.folder):
                spec = self.target()
            points = [spec.entry_point, spec.vector_entry_point]
            points += (wrapper.entry_point for wrapper in spec.additional_wrappers)
            named += (p if isinstance(p, str) else f"{p.__module__}:" for p in points if p)
        return tuple(one for one in named if not (one.startswith(MEMORY_PREFIX) or is_foreign(one)))

    def load_code(self) -> None:
        """Imports the code of the environment and of its wrappers, and makes no instance."""
        target, wrappers = self.target(), [wrapper.id for wrapper in self.settings.wrappers]
        if isinstance(target, EnvSpec):
            wrappers += (wrapper.entry_point for wrapper in target.additional_wrappers)
            registry.load(self.native_vector(target) or target.entry_point)
        for reference in wrappers:
            if not reference.startswith(MEMORY_PREFIX):
                load_object(reference)

    def make(self, num_envs: int) -> ScalarEnv | World | Vector:
        """Makes one single environment, one world, or a vector environment of `num_envs`.

        A vector environment may fix its own number of instances.
        """
        target, settings = self.target(), self.settings
        if isinstance(target, EnvSpec):
            return self._from_spec(target, num_envs)
        if isinstance(target, FunctionEnv):
            return self._from_functions(target, num_envs, settings.kwargs)
        if isinstance(target, ExternalEnv):
            raise ExternalError(target)
        if not callable(target):
            raise InputError(
                f"{settings.id} is one {type(target).__name__} object, but each collector and the "
                "evaluator need their own. Name its class, or a function that makes one."
            )
        check_arguments(target, settings.kwargs, "env.kwargs")
        sized = {"num_envs": num_envs} if "num_envs" in parameters_of(target) else {}
        env = target(**{**copied(settings.kwargs), **sized})
        if isinstance(env, ExternalEnv):
            raise ExternalError(env)
        if isinstance(env, FunctionEnv):
            return self._from_functions(env, num_envs, {})
        if isinstance(env, VectorEnv):
            if settings.max_episode_steps is not None:
                raise _cannot_limit()
            return self._vector(env)
        if has_agents(env):
            return world_of(wrap(env, settings.wrappers), settings.max_episode_steps)
        if hasattr(env, "num_envs"):
            raise InputError(
                f"{type(env).__name__} has num_envs but is no gymnasium.vector.VectorEnv."
            )
        return self._instance(env, settings.max_episode_steps)

    def clips_rewards(self) -> bool:
        """Whether the environment would clip its rewards, had `make` not told it not to."""
        if not registry.is_gymnasium_id(str(self.settings.id)):
            return False
        with WorkingFolder(self.folder):
            native = self.native_vector(self.target())
        takes = native is not None and _CLIPPING in parameters_of(native)
        return takes and _CLIPPING not in self.settings.kwargs

    def _instance(self, env: Any, limit: int | None) -> ScalarEnv:
        """Puts the time limit and `env.wrappers` around a single environment."""
        if not self.settings.wrappers:
            return ScalarEnv(env, self.whole_info, limit)
        env = env if isinstance(env, gymnasium.Env) else ScalarEnv(env)
        # As in `gymnasium.make`, the limit counts the simulator's steps, and wrappers see it.
        env = env if limit is None else TimeLimit(env, limit)
        return ScalarEnv(wrap(env, self.settings.wrappers), self.whole_info)

    def _vector(self, env: Vector) -> Vector:
        wrapped: Vector = wrap(env, self.settings.wrappers)
        return wrapped

    def _from_functions(self, env: FunctionEnv, num_envs: int, kwargs: dict[str, Any]) -> Vector:
        limit, mode = self.settings.max_episode_steps, AutoresetMode.DISABLED
        kwargs = {"max_episode_steps": limit, **kwargs, "autoreset_mode": mode}
        return self._vector(env.make(num_envs, **kwargs))

    def native_vector(self, spec: EnvSpec) -> Callable[..., Any] | None:
        """The vector entry point of `spec`, or None if copies of its single one are to be used."""
        if spec.vector_entry_point is None or spec.additional_wrappers:
            return None
        is_wanted = self.settings.native_vector and are_for_vectors(self.settings.wrappers)
        if spec.entry_point is not None and not is_wanted:
            return None
        return registry.load(spec.vector_entry_point)

    def kwargs_for(self, spec: EnvSpec) -> dict[str, Any]:
        """A copy of `env.kwargs` for `gymnasium.make`, merged into the registered arguments.

        Gymnasium itself would replace a nested table whole.
        """
        kwargs = self.settings.kwargs
        under = spec.kwargs if self.settings.merge_registered else {}
        return merged({key: under.get(key) for key in kwargs}, kwargs)

    def _from_spec(self, spec: EnvSpec, num_envs: int) -> ScalarEnv | Vector:
        kwargs = self.kwargs_for(spec)
        limit, native = self.settings.max_episode_steps, self.native_vector(spec)
        if native is None:
            creator = registry.load(spec.entry_point)
            limit = kwargs.pop("max_episode_steps", limit) or spec.max_episode_steps
            check_arguments(creator, kwargs, "env.kwargs")
            # Gymnasium copies the arguments in a spec, but not those of its wrappers.
            wrappers = tuple(
                dataclasses.replace(one, kwargs=copied(one.kwargs))
                for one in spec.additional_wrappers
            )
            spec = dataclasses.replace(
                spec, entry_point=creator, order_enforce=False, additional_wrappers=wrappers
            )
            # `ScalarEnv` keeps a time limit at less cost than Gymnasium's wrapper does.
            counted = not (spec.additional_wrappers or self.settings.wrappers) and limit != -1
            env = gymnasium.make(spec, -1 if counted else limit, True, **kwargs)
            return self._instance(env, limit if counted else None)
        check_arguments(native, kwargs, "env.kwargs")
        parameters = parameters_of(native)
        ours = {
            key: v for key, v in {_CLIPPING: False, "num_threads": 1}.items() if key in parameters
        }
        if limit is not None:
            if "max_episode_steps" not in parameters:
                raise _cannot_limit()
            kwargs["max_episode_steps"] = limit
        kwargs = {**ours, **registry.vector_kwargs(spec), **kwargs}
        spec = dataclasses.replace(spec, vector_entry_point=native)
        return self._vector(gymnasium.make_vec(spec, num_envs, **kwargs))


def _cannot_limit() -> InputError:
    return InputError(
        "env.max_episode_steps cannot be imposed on a vector environment that resets itself. "
        "Give it the limit through its own arguments, in env.kwargs."
    )


def wrap(env: Any, wrappers: Sequence[WrapperSettings]) -> Any:
    """Applies `env.wrappers`, innermost first.

    `env` is a single, a vector or a PettingZoo environment, and each wrapper must be of its kind.
    """
    is_vector = isinstance(env, VectorEnv)
    for index, wrapper in enumerate(wrappers):
        factory = load_object(wrapper.id)
        if has_agents(env) and (_is_a(factory, gymnasium.Env) or _is_a(factory, VectorEnv)):
            raise InputError(
                f"env.wrappers: {wrapper.id} is Gymnasium's kind of wrapper, and this environment "
                "is PettingZoo's. Use one like those in pettingzoo.utils.wrappers or SuperSuit."
            )
        if _is_a(factory, gymnasium.Wrapper if is_vector else VectorWrapper):
            raise InputError(
                f"env.wrappers: {wrapper.id} wraps a single environment, and this is a vector "
                "environment. Use one like those in gymnasium.wrappers.vector."
                if is_vector
                else f"env.wrappers: {wrapper.id} wraps a vector environment, and this is a single "
                "one. Use one like those in gymnasium.wrappers."
            )
        check_arguments(factory, wrapper.kwargs, f"env.wrappers[{index}].kwargs")
        env = factory(env, **copied(wrapper.kwargs))
        if not hasattr(env, "step"):
            raise InputError(
                f"env.wrappers: {wrapper.id} returned {type(env).__name__}; expected the wrapped "
                "environment."
            )
    return env


def are_for_vectors(wrappers: Sequence[WrapperSettings]) -> bool:
    """Whether all of `wrappers` are Gymnasium vector wrappers, as is true if there are none."""
    return all(_is_a(load_object(wrapper.id), VectorWrapper) for wrapper in wrappers)


def _is_a(factory: Any, kind: type) -> bool:
    return isinstance(factory, type) and issubclass(factory, kind)
