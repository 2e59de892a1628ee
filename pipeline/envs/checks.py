"""Exercises an environment, and says what is wrong with it before a run depends on it."""

import copy
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray
from pydantic import BaseModel

from pipeline.config import Config
from pipeline.envs.function import FunctionVectorEnv
from pipeline.envs.making import Vector, make_vector
from pipeline.envs.scalar import ScalarEnv
from pipeline.envs.spaces import Observations, Spaces, leaves, parts_of, refuse_where
from pipeline.envs.stepping import Episode, Stepper
from pipeline.envs.usercode import blame
from pipeline.errors import InputError

_QUICK_STEPS = 3
_FULL_STEPS = 1000
_FULL_SECONDS = 10


class Findings(BaseModel):
    spaces: Spaces
    fixed_num_envs: int | None
    """The number of instances, if the environment decides it."""
    steps: int
    episodes: int
    reports_outcome: bool


def validate_env(env: Any, **kwargs: Any) -> None:
    """Raises a `ValueError` that names the first fault of `env`, given as for `Config.load`.

    `kwargs` are the environment's own arguments.
    """
    if not isinstance(env, Config):
        env = Config.load(env=env, set={"env.kwargs": kwargs})
    check_env(env, thorough=True)


def check_env(config: Config, *, thorough: bool) -> Findings:
    """The quick check refuses what training cannot use. The thorough one runs for longer, and
    also holds observations to their space's dtype and bounds."""
    watchdog = partial(_time_limit, config.collect.step_timeout_seconds)
    with _blaming("making the environment"):
        env, asked = _make(config)
    with closing(env):
        _inspect_observations(env, thorough)
        with _blaming("reset"):
            stepper = Stepper(env, config.env.aux_keys, 0, watchdog)
        rng, episodes, steps = np.random.default_rng(0), list[Episode](), 0
        deadline = time.monotonic() + _FULL_SECONDS
        while steps < _QUICK_STEPS or (
            thorough and steps < _FULL_STEPS and time.monotonic() < deadline
        ):
            with _blaming("step"):
                step = stepper.step(random_actions(stepper.spaces, stepper.obs, rng))
            if thorough:
                _check_bounds(env.single_observation_space, step.next_obs, stepper.num_envs, "step")
            episodes += step.episodes.values()
            steps += 1
        with _blaming("reset of some instances"):
            _check_partial_reset(stepper)
    return Findings(
        spaces=stepper.spaces,
        fixed_num_envs=None if env.num_envs == asked else env.num_envs,
        steps=steps * env.num_envs,
        episodes=len(episodes),
        reports_outcome=any(episode.outcome is not None for episode in episodes),
    )


def random_actions(layout: Spaces, obs: Observations, rng: np.random.Generator) -> NDArray[Any]:
    """Uniform over the legal actions."""
    count, actions = len(next(iter(obs.values()))), layout.actions
    if actions.discrete:
        scores = 1 + rng.random((count, actions.count))
        legal = 1 if layout.mask is None else obs[layout.mask] != 0
        return np.asarray((scores * legal).argmax(axis=1) + actions.start)
    values = rng.uniform(actions.low, actions.high, (count, actions.size))
    return values.reshape(count, *actions.shape).astype(actions.dtype)


def _make(config: Config) -> tuple[Vector, int]:
    asked = min(config.collect.num_envs, 3)
    env = make_vector(config.env, asked)
    if isinstance(env, FunctionVectorEnv) and env.num_envs == asked:
        # With a number of instances that is no other size, a misplaced batch axis shows.
        sizes = {size for _, leaf in leaves(env.single_observation_space) for size in leaf.shape}
        asked = next(count for count in range(7, 1000) if count not in sizes)
        env = make_vector(config.env, asked)
    return env, asked


def _inspect_observations(env: Vector, thorough: bool) -> None:
    """Looks at observations as the user's functions return them, before any cast."""
    space = env.single_observation_space
    parts = list(parts_of(space))

    def inspect(function: str, obs: Any, batched: bool) -> None:
        flat = {part.name: np.asarray(part.find(obs, function)) for part in parts}
        count = len(flat[parts[0].name]) if batched else None
        for part in parts:
            part.batch(flat[part.name], count, function)
            given = part.find(obs, function)
            if (
                thorough
                and part.kind == "box"
                and not np.can_cast(getattr(given, "dtype", part.dtype), part.dtype)
            ):
                raise InputError(
                    f"{function}: {part.name} has dtype {given.dtype}; expected {part.dtype}."
                )
        if thorough:
            _check_bounds(space, flat, count, function)

    for inner in [env.unwrapped, *(one.unwrapped for one in getattr(env, "envs", ()))]:
        if isinstance(inner, FunctionVectorEnv | ScalarEnv):
            inner.inspect = partial(inspect, batched=isinstance(inner, FunctionVectorEnv))


def _check_bounds(space: Any, obs: Observations, count: int | None, function: str) -> None:
    for part, (_, leaf) in zip(parts_of(space), leaves(space), strict=True):
        if part.kind != "discrete":
            low, high = (leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else (0, 1)
            values = obs[part.name]
            outside = (values < low) | (values > high)
            refuse_where(
                outside, values, count, f"{function}: {part.name}", f"the bounds of {leaf}"
            )


def _check_partial_reset(stepper: Stepper) -> None:
    env = stepper.env
    if stepper.mode is not AutoresetMode.DISABLED or stepper.num_envs < 2:
        return
    mask = np.arange(stepper.num_envs) % 3 == 0
    if isinstance(env, FunctionVectorEnv):
        touched = _touched_state(stepper, env, mask)
    else:
        raw, _ = env.reset(options={"reset_mask": mask.copy()})
        touched = _first_change(
            stepper.obs, stepper.spaces.flatten(raw, stepper.num_envs, "reset"), mask
        )
    if touched is not None:
        raise InputError(
            f"reset changed {touched} of an instance that was not masked. "
            f"It must leave all but {np.flatnonzero(mask).tolist()} as they were."
        )


def _touched_state(stepper: Stepper, env: FunctionVectorEnv, mask: NDArray[np.bool_]) -> str | None:
    """A change to `data` counts only if it shows in the next step: it may be scratch space."""
    results = []
    for resetting in (False, True):
        stepper.reset(0)
        rng = np.random.default_rng(0)
        for _ in range(_QUICK_STEPS):
            stepper.step(random_actions(stepper.spaces, stepper.obs, rng))
        before = copy.deepcopy(dict(_arrays(env.data, "data")))
        if resetting:
            stepper.obs = stepper.reset_some(mask, stepper.obs)
        touched = _first_change(before, dict(_arrays(env.data, "data")), mask)
        step = stepper.step(random_actions(stepper.spaces, stepper.obs, rng))
        results.append({**step.next_obs, "reward": step.reward})
    return touched if _first_change(results[0], results[1], mask) else None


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


@contextmanager
def _blaming(doing: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{doing} failed: {blame(error)}") from error


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Interrupts a simulator that hangs. Only the main thread can be interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"no answer within collect.step_timeout_seconds ({seconds:g})")

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
