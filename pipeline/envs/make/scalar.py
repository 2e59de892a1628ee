"""Brings an environment of one instance, old or new in style, to Gymnasium's current interface."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.foreign.program_env import ProgramEnv
from replayflow.pipeline.envs.info_sums import OWN_NUMBERS, numbers_in
from replayflow.pipeline.envs.infos import OUTCOME_KEYS, OWN_INFO, Sealed, batchable, snapshot
from replayflow.pipeline.envs.masks.finder import MaskFinder, add_masks_to_infos
from replayflow.pipeline.envs.old_gym import current_space, is_old
from replayflow.pipeline.envs.worlds.world import World
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import one_number
from replayflow.pipeline.spaces.sets import has_sets
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.usercode.loading import parameters_of

_READ = frozenset(("action_mask", *OUTCOME_KEYS))
_NUMBERS = frozenset((float, int, np.float64, np.float32, np.int64, bool, np.bool_))


class ScalarEnv(gymnasium.Env[Any, Any]):
    """Adapts a single environment to Gymnasium's current interface, and checks its results.

    It also accepts a `reset` that takes no seed or returns only the observation, and a `step` of
    four values.
    """

    def __init__(self, env: Any, whole_info: bool = True, limit: int | None = None) -> None:
        """Wraps `env`, and truncates its episodes after `limit` steps.

        Without `whole_info`, only the keys that replayflow reads are passed on, since Gymnasium
        cannot batch every info.
        """
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, name):
                raise InputError(
                    f"Expected an environment, but {type(env).__name__} has no {name}."
                )
        self.observation_space = current_space(env.observation_space)
        self.action_space = current_space(env.action_space)
        self.env, self._whole_info = env, whole_info
        self._seals_info = self._seals_numbers = False
        self._has_sets = has_sets(self.observation_space)
        self._masks: MaskFinder | None = None
        self.metadata = getattr(env, "metadata", self.metadata)
        self._steps, self._limit = 0, limit or math.inf
        if isinstance(env, ProgramEnv):  # Under a wrapper, its action is not known in advance.
            self.begin_step = env.begin_step
        # A wrapper of the old gym takes any keyword, and passes it to a `reset` that may not.
        self._takes_seed = _takes_seed(env) and (not is_old(env) or _takes_seed(env.unwrapped))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seed_generators(seed)
        if self._takes_seed:
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            result = self.env.reset()
        obs, info = result if self._has_info(result) else (result, {})
        self._steps = 0
        passed_on = self._passed_on(self._masks.after_reset(obs, info) if self._masks else info)
        if self._seals_info:
            passed_on[OWN_INFO] = Sealed(snapshot(info))
        return obs, passed_on

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
            result = _five_values(result)
        obs, reward, terminated, truncated, info = result
        if type(reward) not in _NUMBERS:
            reward = one_number("step: reward", reward)
        if type(terminated) not in _NUMBERS or type(truncated) not in _NUMBERS:
            terminated, truncated = (
                one_number("step: terminated", terminated),
                one_number("step: truncated", truncated),
            )
        self._steps += 1
        truncated = truncated or self._steps >= self._limit
        masked = self._masks.after_step(obs, terminated, truncated, info) if self._masks else info
        passed_on = self._passed_on(masked) if masked else {}
        if self._seals_info:
            passed_on[OWN_INFO] = Sealed(snapshot(info))
        if self._seals_numbers and info:
            passed_on[OWN_NUMBERS] = Sealed(numbers_in(info, self._has_sets))
        return obs, reward, terminated, truncated, passed_on

    def find_masks(self, settings: EnvSettings) -> None:
        """From now on, puts a mask that is kept by another library's convention into `info`."""
        spaces = settings.picks and Spaces.of(self.observation_space, self.action_space, settings)
        self._masks = MaskFinder(self.env, spaces.actions if spaces else None)

    def seal_info(self) -> None:
        """From now on, adds the simulator's own untouched info to each info, as `OWN_INFO`."""
        self._seals_info = True

    def seal_numbers(self) -> None:
        """From now on, adds the numbers in the simulator's info to a step's, as `OWN_NUMBERS`."""
        self._seals_numbers = True

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _seed_generators(self, seed: int) -> None:
        """Seeds the simulator's `np_random` and its spaces.

        Many simulators sample their spaces, or use `np_random` without passing the seed on to
        `super().reset`.
        """
        inner = getattr(self.env, "unwrapped", self.env)
        if isinstance(inner, gymnasium.Env) and isinstance(
            inner._np_random, np.random.Generator | None
        ):
            gymnasium.Env.reset(inner, seed=seed)
        for number, name in enumerate(("observation_space", "action_space"), 1):
            if isinstance(space := getattr(inner, name, None), gymnasium.Space):
                space.seed(seed + (number << 30))

    def _passed_on(self, info: Mapping[str, Any]) -> dict[str, Any]:
        keys = info.keys() if self._whole_info else _READ.intersection(info)
        return {key: batchable(info[key], self._has_sets) for key in keys if info[key] is not None}

    def _has_info(self, result: Any) -> bool:
        """Whether the result of `reset` is an observation and an info, or an observation alone."""
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        # An old-style observation can itself be a pair that ends in a dict.
        space = self.observation_space
        return not (isinstance(space, gymnasium.spaces.Tuple) and result in space)


def find_masks(env: Any, settings: EnvSettings) -> None:
    """Makes `env`, a `ScalarEnv` or a vector environment, give its mask in `info`.

    A world is left alone, since PettingZoo keeps masks only where they are read anyway.
    """
    if isinstance(env, ScalarEnv):
        env.find_masks(settings)
    elif not isinstance(env, World):
        add_masks_to_infos(env)


def _takes_seed(env: Any) -> bool:
    parameters = parameters_of(env.reset)
    return "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _five_values(result: Any) -> tuple[Any, ...]:
    """The result of a `step` of four or five values, in the form of five."""
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
        raise InputError(f"step returned {got}; expected obs, reward, terminated, truncated, info.")
    obs, reward, *ends, info = result
    if not isinstance(info, Mapping):
        raise InputError(f"step: info must be a dict; got {type(info).__name__}.")
    if len(ends) == 1:
        done, cut_short = (
            one_number("step: done", ends[0]),
            bool(info.get("TimeLimit.truncated", False)),
        )
        ends = [done and not cut_short, done and cut_short]
    return obs, reward, *ends, dict(info)
