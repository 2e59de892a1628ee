"""Exercises an environment, and says what is wrong with it before a run depends on it."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import BaseModel

from pipeline.config import Config
from pipeline.envs.function import FunctionEnv, FunctionVectorEnv
from pipeline.envs.making import Vector, make_vector
from pipeline.envs.partial_reset import check_partial_reset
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

    `kwargs` are its own arguments. An environment that is already made will do too, and stays open.
    """
    is_made = hasattr(env, "step") and not isinstance(env, type | FunctionEnv)
    if is_made:
        config = Config.load(env=lambda: env, collect={"num_envs": 1})
    else:
        config = (
            env if isinstance(env, Config) else Config.load(env=env, set={"env.kwargs": kwargs})
        )
    check_env(config, thorough=True, close=not is_made)


def check_env(config: Config, *, thorough: bool, close: bool = True) -> Findings:
    """The quick check refuses what training cannot use. The thorough one runs for longer, and
    also holds observations to their space's dtype and bounds."""
    watchdog = partial(_time_limit, config.collect.step_timeout_seconds)
    with _blaming("making the environment"):
        env, asked = _make(config)
    with closing(env) if close else nullcontext():
        _inspect_observations(env, thorough)
        with _blaming("reset"):
            stepper = Stepper(env, config.env.aux_keys, 0, watchdog)
        rng, episodes, steps = np.random.default_rng(0), list[Episode](), 0
        deadline = time.monotonic() + _FULL_SECONDS
        while steps < _QUICK_STEPS or (
            thorough and steps < _FULL_STEPS and time.monotonic() < deadline
        ):
            with _blaming("step"):
                step = stepper.step(stepper.random_actions(rng))
            if thorough:
                _check_bounds(env.single_observation_space, step.next_obs, stepper.num_envs, "step")
            episodes += step.episodes.values()
            steps += 1
        with _blaming("reset of some instances"):
            check_partial_reset(stepper, _FULL_STEPS if thorough else 1)
    return Findings(
        spaces=stepper.spaces,
        fixed_num_envs=None if env.num_envs == asked else env.num_envs,
        steps=steps * env.num_envs,
        episodes=len(episodes),
        reports_outcome=any(episode.outcome is not None for episode in episodes),
    )


def _make(config: Config) -> tuple[Vector, int]:
    asked = min(config.collect.num_envs, 3)
    env = make_vector(config.env, asked, bool(config.metrics.custom))
    if isinstance(env, FunctionVectorEnv) and env.num_envs == asked:
        # With a number of instances that is no other size, a misplaced batch axis shows.
        sizes = {size for _, leaf in leaves(env.single_observation_space) for size in leaf.shape}
        asked = next(count for count in range(7, 1000) if count not in sizes)
        env = make_vector(config.env, asked, bool(config.metrics.custom))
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
            given, has_dtype = flat[part.name], hasattr(part.find(obs, function), "dtype")
            if (
                thorough
                and has_dtype
                and part.kind == "box"
                and not np.can_cast(given.dtype, part.dtype)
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
