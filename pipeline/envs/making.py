"""Makes a vector environment from whatever `env.id` names."""

import difflib
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit

import pipeline.envs.registration  # noqa: F401
from pipeline.config.settings import EnvSettings
from pipeline.envs.function import FunctionEnv
from pipeline.envs.scalar import ScalarEnv
from pipeline.envs.usercode import check_arguments, load_module, load_object, parameters_of
from pipeline.errors import InputError

Vector = VectorEnv[Any, Any, Any]

_CLIPPING = "reward_clipping"


def make_vector(settings: EnvSettings, num_envs: int, whole_info: bool = False) -> Vector:
    """`num_envs` instances, unless the user's own vector environment fixes their number."""
    target = _resolve(settings)
    if isinstance(target, EnvSpec):
        return _from_spec(target, settings, num_envs, whole_info)
    if not callable(target):
        return _vectorize(target, None, settings, num_envs, whole_info)
    check_arguments(target, settings.kwargs, "env.kwargs")
    sized = {"num_envs": num_envs} if "num_envs" in parameters_of(target) else {}

    def make() -> Any:
        return target(**{**settings.kwargs, **sized})

    return _vectorize(make(), make, settings, num_envs, whole_info)


def clips_rewards(settings: EnvSettings) -> bool:
    """Whether the environment would clip its rewards, had `make_vector` not told it not to."""
    target = _resolve(settings)
    native = _native_vector(target) if isinstance(target, EnvSpec) else None
    return (
        native is not None
        and _CLIPPING in parameters_of(native)
        and _CLIPPING not in settings.kwargs
    )


def _resolve(settings: EnvSettings) -> Any:
    """A Gymnasium spec, or the user's own object."""
    if settings.id is None:
        raise InputError(
            "Name an environment, as in `replayflow train CartPole-v1`, or set env.id."
        )
    place, _, name = settings.id.rpartition(":")
    if not place:
        if name.endswith(".py"):
            raise InputError(f"Say which name in the file is the environment: {name}:MyEnv.")
        return _spec(name)
    if name.replace(".", "_").isidentifier() or "@" in name:
        return load_object(settings.id)
    load_module(place)  # Gymnasium's `module:Name-v0`: the module registers the id.
    return _spec(name)


def _spec(env_id: str) -> EnvSpec:
    if env_id.startswith("ALE/"):
        try:
            importlib.import_module("ale_py")
        except ImportError:
            raise InputError(f"{env_id} needs the atari extra: pip install ale-py") from None
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    by_lower_case = {known.lower(): known for known in gymnasium.registry}
    nearest = difflib.get_close_matches(env_id.lower(), by_lower_case, n=1)
    hint = f"Did you mean {by_lower_case[nearest[0]]!r}? " if nearest else ""
    raise InputError(
        f"Unknown environment {env_id!r}. {hint}"
        "Give a Gymnasium id, package.module:name or path/file.py:name."
    )


def _creator(entry_point: Any) -> Callable[..., Any]:
    return entry_point if callable(entry_point) else load_env_creator(entry_point)


def _native_vector(spec: EnvSpec) -> Callable[..., Any] | None:
    usable = spec.vector_entry_point is not None and not spec.additional_wrappers
    return _creator(spec.vector_entry_point) if usable else None


def _from_spec(spec: EnvSpec, settings: EnvSettings, num_envs: int, whole_info: bool) -> Vector:
    kwargs: dict[str, Any] = dict(settings.kwargs)
    native = _native_vector(spec)
    if native is None:
        check_arguments(
            _creator(spec.entry_point), kwargs.keys() - {"max_episode_steps"}, "env.kwargs"
        )

        def make() -> Any:
            limit = {"max_episode_steps": settings.max_episode_steps}
            return gymnasium.make(spec, disable_env_checker=True, **{**limit, **kwargs})

        return _vectorize(make(), make, settings, num_envs, whole_info)
    check_arguments(native, kwargs, "env.kwargs")
    parameters = parameters_of(native)
    if _CLIPPING in parameters:
        kwargs.setdefault(_CLIPPING, False)
    if "num_threads" in parameters:
        kwargs.setdefault("num_threads", 1)
    if settings.max_episode_steps is not None:
        if "max_episode_steps" not in parameters:
            raise _cannot_limit()
        kwargs["max_episode_steps"] = settings.max_episode_steps
    return gymnasium.make_vec(spec, num_envs, **kwargs)


def _vectorize(
    first: Any,
    make: Callable[[], Any] | None,
    settings: EnvSettings,
    num_envs: int,
    whole_info: bool,
) -> Vector:
    limit = settings.max_episode_steps
    if isinstance(first, FunctionEnv):
        kwargs: dict[str, Any] = settings.kwargs if make is None else {}
        kwargs = {"max_episode_steps": limit, **kwargs, "autoreset_mode": AutoresetMode.DISABLED}
        return first.make(num_envs, **kwargs)
    if make is None:
        raise InputError(
            f"{settings.id} is one {type(first).__name__} object, but each collector and the "
            "evaluator need their own. Name its class, or a function that makes one."
        )
    if isinstance(first, VectorEnv):
        if limit is not None:
            raise _cannot_limit()
        return first
    if hasattr(first, "num_envs"):
        raise InputError(
            f"{type(first).__name__} has num_envs but is no gymnasium.vector.VectorEnv."
        )
    made = [first, *(make() for _ in range(num_envs - 1))]
    envs = [ScalarEnv(env, whole_info) for env in made]
    if len({id(getattr(env, "unwrapped", env)) for env in made}) < num_envs:
        raise InputError(
            f"{settings.id} returns the same object each time, but every instance needs its own. "
            "Make a new one in each call, or set collect.num_envs=1."
        )

    def instance() -> gymnasium.Env[Any, Any]:
        env = envs.pop(0)
        return env if limit is None else TimeLimit(env, limit)

    return SyncVectorEnv([instance] * num_envs, copy=False, autoreset_mode=AutoresetMode.DISABLED)


def _cannot_limit() -> InputError:
    return InputError(
        "env.max_episode_steps cannot be imposed on a vector environment that resets itself. "
        "Give it the limit through its own arguments, in env.kwargs."
    )
