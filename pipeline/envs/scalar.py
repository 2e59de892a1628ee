"""Brings an environment of one instance, old or new in style, to Gymnasium's current interface."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from pipeline.envs.usercode import parameters_of
from pipeline.errors import InputError

_READ = ("action_mask", "done_reason", "is_success")


class ScalarEnv(gymnasium.Env[Any, Any]):
    """Also accepts a `reset` that returns only the observation, and a `step` of four values."""

    def __init__(self, env: Any, whole_info: bool) -> None:
        """Without `whole_info` only the keys that replayflow reads are passed on, since Gymnasium
        cannot batch every info."""
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, name):
                raise InputError(
                    f"Expected an environment, but {type(env).__name__} has no {name}."
                )
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.inspect: Callable[[str, Any], None] = lambda function, obs: None
        """Sees each observation before it is batched, which would hide a wrong dtype."""
        self.paused = False
        """Until the next reset, a step only repeats what the last reset gave."""
        self._env, self._whole_info = env, whole_info
        self._last: tuple[Any, dict[str, Any]] = (None, {})
        parameters = parameters_of(env.reset)
        any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._takes_seed = any_keyword or "seed" in parameters

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if self._takes_seed:
            result = self._env.reset(seed=seed)
        else:
            if seed is not None and callable(getattr(self._env, "seed", None)):
                self._env.seed(seed)
            result = self._env.reset()
        obs, info = result if self._has_info(result) else (result, {})
        self.inspect("reset", obs)
        self.paused, self._last = False, (obs, self._passed_on(info))
        return self._last

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self.paused:
            return self._last[0], 0.0, False, False, self._last[1]
        result = self._env.step(action)
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise InputError(
                f"step returned {got}; expected obs, reward, terminated, truncated, info."
            )
        obs, reward, *ends, info = result
        if not isinstance(info, Mapping):
            raise InputError(f"step: info must be a dict; got {type(info).__name__}.")
        if len(ends) == 1:
            cut_short = bool(info.get("TimeLimit.truncated", False))
            ends = [ends[0] and not cut_short, ends[0] and cut_short]
        self.inspect("step", obs)
        terminated, truncated = map(_one, ("terminated", "truncated"), ends)
        return obs, _one("reward", reward), bool(terminated), bool(truncated), self._passed_on(info)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _passed_on(self, info: Mapping[str, Any]) -> dict[str, Any]:
        return _batchable(info if self._whole_info else {k: info[k] for k in _READ if k in info})

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        # An old-style observation can itself be a pair that ends in a dict.
        space = self.observation_space
        return not (isinstance(space, gymnasium.spaces.Tuple) and result in space)


def _one(name: str, value: Any) -> Any:
    if isinstance(value, float | int | np.number | np.bool_):
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"step: {name} is {value!r}; expected one number.")
    return array.item()


def _batchable(info: Mapping[str, Any]) -> dict[str, Any]:
    """A vector's info takes a key's dtype from the first instance, so a 0 would cut off a 0.9."""
    kept = {key: value for key, value in info.items() if value is not None}
    return {
        k: float(v) if isinstance(v, int | np.integer | np.bool_) else v for k, v in kept.items()
    }
