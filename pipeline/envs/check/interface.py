"""Checks that an environment's observations and partial resets keep to Gymnasium's interface."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.copies import Copies, Vector
from replayflow.pipeline.envs.make.function import FunctionVectorEnv
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import as_array
from replayflow.pipeline.spaces.spaces import Observations, Spaces, leaves


class ObservationCheck:
    """Compares observations, as the simulator returns them, with the space that it declares.

    An observation that cannot be stored is refused. A dtype or bounds that differ from the space's
    do not harm training, so each is only a note, which is given once for each part.
    """

    def __init__(self, env: Vector, settings: EnvSettings, gives_notes: bool) -> None:
        space = env.single_observation_space
        self._parts = Spaces.of(space, env.single_action_space, settings).parts
        self._leaves = [leaf for _, leaf in leaves(space, settings.aux_keys)]
        self._is_batched, self._gives_notes = not isinstance(env, Copies), gives_notes
        self._noted: set[tuple[str, str]] = set()
        if isinstance(env, FunctionVectorEnv | Copies):
            env.inspect = self._see_uncast

    def see(self, function: str, obs: Observations) -> None:
        """Notes a value of `obs`, which `function` returned, that lies outside its bounds."""
        for part, leaf in zip(self._parts, self._leaves, strict=True):
            if self._gives_notes and isinstance(leaf, spaces.Box | spaces.MultiBinary):
                low, high = (leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else (0, 1)
                values = obs[part.name]
                if (outside := (values < low) | (values > high)).any():
                    self._note(
                        (part.name, "bounds"),
                        f"{function}: {part.name} is {values[outside][0]}, outside the bounds of "
                        f"{leaf}. Training takes it as it is.",
                    )

    def _see_uncast(self, function: str, obs: Any) -> None:
        """Checks an observation before it is cast to its space's dtype, which would hide faults."""
        given = {part.name: part.find(obs, function) for part in self._parts}
        count = len(given[self._parts[0].name]) if self._is_batched else None
        cast = {part.name: part.batch(given[part.name], count, function) for part in self._parts}
        for part, leaf in zip(self._parts, self._leaves, strict=True):
            has_dtype = hasattr(values := given[part.name], "dtype")
            is_noted = self._gives_notes and has_dtype and isinstance(leaf, spaces.Box)
            if is_noted and not np.can_cast(dtype := as_array(values).dtype, part.dtype):
                self._note(
                    (part.name, "dtype"),
                    f"{function}: {part.name} has dtype {dtype}, and its space has {part.dtype}. "
                    "Training converts it.",
                )
        self.see(function, cast)

    def _note(self, subject: tuple[str, str], text: str) -> None:
        if subject not in self._noted:
            self._noted.add(subject)
            warnings.warn(text, stacklevel=1)


_STEPS_BEFORE = 3


def check_partial_reset(stepper: Stepper, steps_after: int) -> None:
    """Refuses a reset of some instances that changes the others too.

    A change to a `FunctionEnv`'s data counts only if it shows within `steps_after` steps.
    """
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
    """The name of an array in `env.data` that the reset wrongly changes, or None.

    A changed array may be mere scratch space. So the same episodes are played with and without the
    reset, and the change counts only if they differ.
    """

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
    """Each array inside `data`, with the expression that leads to it."""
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
