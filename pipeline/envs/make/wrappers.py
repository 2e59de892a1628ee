"""Applies `env.wrappers`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from replayflow.pipeline.config.merging import copied
from replayflow.pipeline.config.values import WrapperSettings
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.usercode.loading import check_arguments, load_object


def wrap(env: Any, wrappers: Sequence[WrapperSettings]) -> Any:
    """`env` is one instance or a vector environment, and each wrapper must be of its kind."""
    is_vector = isinstance(env, VectorEnv)
    for index, wrapper in enumerate(wrappers):
        factory = load_object(wrapper.id)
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
    return all(_is_a(load_object(wrapper.id), VectorWrapper) for wrapper in wrappers)


def _is_a(factory: Any, kind: type) -> bool:
    return isinstance(factory, type) and issubclass(factory, kind)
