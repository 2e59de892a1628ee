"""Finds a reset that touches instances outside its mask."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from replayflow.pipeline.envs.make.function import FunctionVectorEnv
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.spaces import Observations

_STEPS_BEFORE = 3


def check_partial_reset(stepper: Stepper, steps_after: int) -> None:
    """A change to a `FunctionEnv`'s data counts if it shows within `steps_after` steps."""
    env, mask = stepper.env, np.arange(stepper.num_envs) % 3 == 0
    if isinstance(env, FunctionVectorEnv):
        touched = _touched_data(stepper, env, mask, steps_after)
    elif stepper.mode is AutoresetMode.DISABLED:
        raw, _ = env.reset(options={"reset_mask": mask.copy()})
        after = stepper.spaces.flatten(raw, stepper.num_envs, "reset")
        touched = _first_change(stepper.obs, after, mask)
    else:
        return
    if touched is not None:
        raise InputError(
            f"reset changed {touched} of an instance that was not masked. "
            f"It must leave all but {np.flatnonzero(mask).tolist()} as they were."
        )


def _touched_data(
    stepper: Stepper, env: FunctionVectorEnv, mask: NDArray[np.bool_], steps_after: int
) -> str | None:
    """Plays the same episodes without and with the reset, since a changed array may be scratch."""

    def begin() -> np.random.Generator:
        stepper.reset(0)
        rng = np.random.default_rng(0)
        for _ in range(_STEPS_BEFORE):
            stepper.step(stepper.random_actions(rng))
        return rng

    def play_on(rng: np.random.Generator) -> Iterator[Observations]:
        for _ in range(steps_after):
            step = stepper.step(stepper.random_actions(rng))
            yield {**step.next_obs, "reward": step.reward, "terminated": step.terminated}
            if step.episodes:
                return

    rng = begin()
    before = copy.deepcopy(dict(_arrays(env.data, "data")))
    stepper.obs = stepper.reset_some(mask, stepper.obs)
    touched = _first_change(before, dict(_arrays(env.data, "data")), mask)
    if touched is None:
        return None
    pairs = zip(list(play_on(rng)), play_on(begin()), strict=False)
    return touched if any(_first_change(one, other, mask) for one, other in pairs) else None


def _arrays(data: Any, name: str, depth: int = 4) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(data, np.ndarray):
        yield name, data
    elif depth and isinstance(data, Mapping | list | tuple):
        for key, value in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _arrays(value, f"{name}[{key!r}]", depth - 1)
    elif depth:
        for key, value in getattr(data, "__dict__", {}).items():
            yield from _arrays(value, f"{name}.{key}", depth - 1)


def _first_change(before: Observations, after: Observations, mask: NDArray[np.bool_]) -> str | None:
    """The first array that differs for an unmasked instance, whichever axis holds the instances."""
    for name, old in before.items():
        new = after.get(name)
        if new is not None and new.shape == old.shape and len(mask) in old.shape:
            axis = old.shape.index(len(mask))
            if old.compress(~mask, axis).tobytes() != new.compress(~mask, axis).tobytes():
                return name
    return None
