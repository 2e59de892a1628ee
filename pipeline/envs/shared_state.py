"""Finds instances that change one another's episodes.

Sharing a random generator is no fault, so the second instance's draws are undone.
"""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from pipeline.envs.copies import Copies
from pipeline.envs.layers import held_by, layers
from pipeline.envs.scalar import ScalarEnv
from pipeline.envs.seeding import own_globals
from pipeline.envs.stepping import Stepper
from pipeline.errors import InputError

_LEAST_STEPS = 3
_QUICK_STEPS, _QUICK_SECONDS = 12, 0.02
_KEPT_SUSPECTS = 20
_CONFIRMATIONS = 10
"""A coin that no seed governs passes for shared state once in a million times."""

Trace = dict[tuple[str, int], NDArray[Any]]


def check_members(env: Any, aux_keys: tuple[str, ...]) -> None:
    """Refuses a `SyncVectorEnv` whose instances share state: no setting can part those."""
    for layer in layers(env):
        if isinstance(layer, SyncVectorEnv) and layer.num_envs > 1:
            field = None
            with suppress(InputError):  # A vector wrapper may be what makes their spaces usable.
                pair = [Copies([ScalarEnv(one, False)], aux_keys) for one in layer.envs[:2]]
                field = shared_field(Stepper(pair[0], aux_keys, 0), Stepper(pair[1], aux_keys, 1))
            if field is not None:
                raise InputError(
                    f"The instances in the SyncVectorEnv share state: stepping one changes "
                    f"another's {field}. Return one instance and set env.exclusive=process. If "
                    "they are meant to, set env.check=false."
                )


def shared_field(
    first: Stepper, second: Stepper, steps: int = _QUICK_STEPS, seconds: float = _QUICK_SECONDS
) -> str | None:
    """A field of `first` that has one value whenever it plays alone, and another whenever
    `second` plays beside it. A play takes `steps`, or as many as fit in `seconds`."""
    alone = _play(first, None, steps, time.monotonic() + seconds)
    steps = max(number for _, number in alone)
    suspects = {key: np.ones(values.shape, bool) for key, values in alone.items()}
    for beside in [second, None] * _CONFIRMATIONS:
        for key, values in _play(first, beside, steps).items():
            suspects[key] &= (values == alone[key]) == (beside is None)
        if not (found := [key for key, suspect in suspects.items() if suspect.any()]):
            return None
        steps = found[:_KEPT_SUSPECTS][-1][1]
        suspects = {key: suspect for key, suspect in suspects.items() if key[1] <= steps}
    return found[0][0]


def _play(first: Stepper, second: Stepper | None, steps: int, deadline: float = np.inf) -> Trace:
    trace: Trace = {}
    rng, other_rng = np.random.default_rng(0), np.random.default_rng(1)
    with own_globals(0):
        first.reset(0)
        generators = [] if second is None else list(_generators(first))
        for number in range(1, steps + 1):
            if second is not None:
                with _undone(generators):
                    if number == 2 and second.mode is AutoresetMode.DISABLED:
                        second.obs = second.reset_some(np.ones(second.num_envs, bool), second.obs)
                    second.step(second.random_actions(other_rng))
            step = first.step(first.random_actions(rng))
            ended = step.terminated | step.truncated
            fields = {**step.next_obs, "reward": step.reward, "end of episode": ended}
            trace |= {(name, number): values for name, values in fields.items()}
            if number >= _LEAST_STEPS and time.monotonic() > deadline:
                break
    return trace


def _generators(stepper: Stepper) -> Iterator[Any]:
    """Those that the environment's instances, classes and modules hold."""
    for layer in layers(stepper.env):
        classes = type(layer).__mro__[:-1]
        homes = [layer, *classes, *{sys.modules.get(kind.__module__) for kind in classes}]
        for home in homes:
            held = {k: v for k, v in getattr(home, "__dict__", {}).items() if k[:2] != "__"}
            for value in held_by(held, 2):
                for one in held_by(value, 6) if isinstance(value, Space) else [value]:
                    if type(one) in (np.random.Generator, np.random.RandomState, random.Random):
                        yield one


@contextmanager
def _undone(generators: list[Any]) -> Iterator[None]:
    """Each of the three kinds pickles as its state."""
    owners = {id(one): getattr(one, "bit_generator", one) for one in generators}.values()
    states = [owner.__getstate__() for owner in owners]
    with own_globals():
        yield
    for owner, state in zip(owners, states, strict=True):
        owner.__setstate__(state)
