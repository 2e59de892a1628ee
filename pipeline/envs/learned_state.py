"""Finds a wrapper that learns from what passes through it.

Each instance would learn statistics of its own, and none would be saved with the policy.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from pipeline.envs.copies import Copies
from pipeline.envs.layers import held_by, layers
from pipeline.envs.scalar import ScalarEnv
from pipeline.envs.seeding import own_globals
from pipeline.envs.stepping import Stepper
from pipeline.envs.tensors import as_array, is_tensor
from pipeline.errors import InputError

_STEPS = 4
_PLAIN = (Copies, ScalarEnv, SyncVectorEnv, wrappers.TimeLimit, wrappers.OrderEnforcing)
_REMEDIES = {
    "observations": "so an exported policy would get other inputs than it was trained on. Remove "
    "it and set env.normalize_obs=true, whose statistics are saved with the policy.",
    "rewards": "so scores would not be the task's. Remove it: the built-in agents scale rewards "
    "themselves, and agent.clip_rewards=true bounds them.",
}
_GYMNASIUMS = {"obs_rms": "observations", "return_rms": "rewards"}
"""The attribute by which its normalizing wrappers, and those modelled on them, are known."""


def check_wrappers(env: Any, aux_keys: tuple[str, ...]) -> None:
    """Plays one seed twice. A wrapper has learned if it was given the same both times, gave back
    something else, and holds other numbers."""
    env = Copies([env], aux_keys) if isinstance(env, ScalarEnv) else env
    chain = list(layers(env))
    for layer in chain:
        _refuse_known(layer)
    suspects = [index for index, layer in enumerate(chain[:-1]) if not isinstance(layer, _PLAIN)]
    if not suspects:
        return
    first, second = (_play(env, chain, aux_keys) for _ in range(2))
    differing = {key for key in first if first[key] != second[key]}
    for index in suspects:
        was_given_the_same = all((what, index + 1) not in differing for what in _REMEDIES)
        for what in _REMEDIES:
            if was_given_the_same and {(what, index), ("held", index)} <= differing:
                raise _learns(chain[index], what, sure=False)


def _refuse_known(layer: Any) -> None:
    for name, what in _GYMNASIUMS.items():
        if isinstance(layer, AsyncVectorEnv):
            if any(layer.call("has_wrapper_attr", name)):
                raise _learns(layer, what, sure=False)
        elif name in getattr(layer, "__dict__", {}) and getattr(
            layer, "update_running_mean", False
        ):
            raise _learns(layer, what, sure=True)


def _play(env: Any, chain: list[Any], aux_keys: tuple[str, ...]) -> dict[tuple[str, int], Any]:
    """What each layer returned, and the numbers that it held in the end."""
    seen: dict[tuple[str, int], Any] = {}

    def tap(index: int, name: str) -> Callable[..., Any]:
        method = getattr(chain[index], name)

        def record(*arguments: Any, **keywords: Any) -> Any:
            result = method(*arguments, **keywords)
            obs, *rest = result if isinstance(result, tuple) else [result]
            seen["observations", index].append(_numbers(obs))
            seen["rewards", index].append(_numbers(rest[:1]) if name == "step" else [])
            return result

        return record

    with ExitStack() as stack, own_globals(0):
        for index, layer in enumerate(chain):
            seen["observations", index], seen["rewards", index] = [], []
            for name in ("reset", "step"):
                if name not in (own := getattr(layer, "__dict__", {})):
                    stack.callback(own.pop, name)
                    own[name] = tap(index, name)
        stepper, rng = Stepper(env, aux_keys, 0), np.random.default_rng(0)
        for _ in range(_STEPS):
            stepper.step(stepper.random_actions(rng))
    return seen | {("held", index): _numbers(layer) for index, layer in enumerate(chain)}


def _numbers(value: Any) -> list[bytes]:
    return [
        as_array(member).tobytes()
        for member in held_by(value)
        if isinstance(member, int | float | np.number | np.ndarray) or is_tensor(member)
    ]


def _learns(wrapper: Any, what: str, sure: bool) -> InputError:
    name = type(wrapper).__name__
    subject = f"A wrapper inside {name}" if isinstance(wrapper, AsyncVectorEnv) else name
    return InputError(
        f"{subject} changes {what} by what it has seen in earlier episodes, {_REMEDIES[what]}"
        + ("" if sure else " If that is meant, set env.check=false.")
    )
