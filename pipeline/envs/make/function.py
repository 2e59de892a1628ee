"""A vector environment made of three functions that work on all instances at once."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, create_empty_array, iterate
from numpy.typing import NDArray

from replayflow.pipeline.config.layering import copied
from replayflow.pipeline.envs.infos import instance_info, is_tuple_of_batches, reported, select_info
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import as_array
from replayflow.pipeline.spaces.nesting import ARRAY_SPACES, dotted, find, members, nest, type_name
from replayflow.pipeline.spaces.spaces import parts_of

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class SetupInfo:
    """What the `setup` function of a `FunctionEnv` is given."""

    num_envs: int
    """The number of instances."""
    rng: np.random.Generator
    """The seeded generator to draw all randomness from."""
    kwargs: Mapping[str, Any]
    """A copy of the run's `env.kwargs`."""


@dataclass(frozen=True)
class FunctionEnv:
    """Describes a vectorized environment by three functions that work on all instances at once.

    Arrays have the batch axis first. `reset` and `step` may return one more value, `info`, which is
    a dict of such arrays.

    Args:
        observation_space: The Gymnasium space of one instance's observation.
        action_space: The Gymnasium space of one instance's action.
        setup: `setup(info)` is given a `SetupInfo`, and returns `data`, which is any object that
            holds the state of all instances.
        reset: `reset(data, mask)` resets the instances where `mask` is true. It returns `obs,
            data`, with the observations of those instances only.
        step: `step(data, actions)` steps all instances, and returns `obs, rewards, terminated,
            data`.
        max_episode_steps: The number of steps after which an episode is truncated.
        compute_reward: For hindsight replay, a function of `achieved_goal, desired_goal, info` that
            returns the reward.
        compute_terminated: An optional function of the same arguments, which returns whether the
            episode ends.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    _: KW_ONLY
    setup: Callable[[SetupInfo], Any]
    reset: Callable[[Any, Mask], tuple[Any, ...]]
    step: Callable[[Any, Any], tuple[Any, ...]]
    max_episode_steps: int | None = None
    compute_reward: Callable[..., Any] | None = None
    compute_terminated: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for name in ("setup", "reset", "step"):
            if not callable(getattr(self, name)):
                raise InputError(
                    f"FunctionEnv: {name} must be a function; got {getattr(self, name)!r}."
                )
        if self.max_episode_steps is not None and self.max_episode_steps < 1:
            raise InputError(f"max_episode_steps must be 1 or more; got {self.max_episode_steps}.")

    def make(
        self,
        num_envs: int = 1,
        seed: int | None = None,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        **kwargs: Any,
    ) -> VectorEnv[Any, Any, Any]:
        """Makes an ordinary Gymnasium vector environment from the functions.

        Args:
            num_envs: The number of instances.
            seed: The seed of the first reset, unless that is given one.
            autoreset_mode: Any of Gymnasium's three autoreset modes.
            max_episode_steps: Replaces the time limit of the `FunctionEnv`.
            kwargs: Arguments that reach `setup` as `info.kwargs`.
        """
        if num_envs < 1:
            raise InputError(f"num_envs must be 1 or more; got {num_envs}.")
        limit = max_episode_steps or self.max_episode_steps
        return FunctionVectorEnv(self, num_envs, seed, AutoresetMode(autoreset_mode), limit, kwargs)


class FunctionVectorEnv(VectorEnv[Any, Any, Any]):
    """Runs a `FunctionEnv` as a Gymnasium vector environment, in any autoreset mode.

    It counts the steps for the time limit, and checks what the user's functions return. `setup`
    runs at the first reset, and at every seeded reset of all instances.
    """

    def __init__(
        self,
        functions: FunctionEnv,
        num_envs: int,
        seed: int | None,
        autoreset_mode: AutoresetMode,
        max_episode_steps: int | None,
        kwargs: Mapping[str, Any],
    ) -> None:
        for path, leaf in members(functions.observation_space):
            if not isinstance(leaf, ARRAY_SPACES):
                raise InputError(
                    f"{dotted('obs', path)} is a {type_name(leaf)}, but a FunctionEnv observes "
                    "only arrays. Take it out of the space, or make it Gymnasium's Box, Discrete, "
                    "MultiDiscrete or MultiBinary."
                )
        self.num_envs, self.autoreset_mode = num_envs, autoreset_mode
        self.metadata = {"autoreset_mode": autoreset_mode}
        self.single_observation_space = functions.observation_space
        self.single_action_space = functions.action_space
        self.observation_space = batch_space(functions.observation_space, num_envs)
        self.action_space = batch_space(functions.action_space, num_envs)
        self.compute_reward = functions.compute_reward
        self.compute_terminated = functions.compute_terminated
        self.data: Any = None
        """What `setup` returned, as `reset` and `step` have left it."""
        self.inspect: Callable[[str, Any], None] | None = None
        """Is called with each observation before it is cast to the space's dtype."""
        self._functions, self._seed, self._kwargs = functions, seed, kwargs
        self._limit = max_episode_steps or np.iinfo(np.int64).max
        self._parts = list(parts_of(functions.observation_space))
        self._obs: Any = None
        self._steps = np.zeros(num_envs, np.int64)
        self._ended = np.zeros(num_envs, bool)
        self._everyone = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")
        if self._obs is None or (seed is not None and mask is None):
            super().reset(seed=self._seed if seed is None else seed)
            self.data = self._functions.setup(
                SetupInfo(self.num_envs, self.np_random, copied(self._kwargs))
            )
            self._obs = create_empty_array(self.single_observation_space, self.num_envs)
            mask = None
        info = self._reset(self._everyone if mask is None else np.array(mask, bool))
        return self._observe(), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._obs is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        result = self._functions.step(self.data, _copied(self.single_action_space, actions))
        obs, rewards, terminated, data, info = _unpack(
            "step", result, "obs, rewards, terminated, data"
        )
        self._keep("step", data, "It returns no `truncated`: give max_episode_steps instead.")
        self._store("step", obs, slice(None), self.num_envs)
        rewards = self._per_instance("rewards", rewards).astype(np.float64)
        terminated = self._per_instance("terminated", terminated).astype(bool)
        info = self._spread("step", info, self._everyone)
        self._steps += 1
        truncated = self._steps >= self._limit
        if self.autoreset_mode is AutoresetMode.NEXT_STEP and np.count_nonzero(self._ended):
            ended = self._ended.copy()
            rewards[ended], terminated[ended], truncated[ended] = 0, False, False
            info = _overlay(select_info(info, ~ended), self._reset(ended), ended)
        self._ended = terminated | truncated
        if self.autoreset_mode is AutoresetMode.SAME_STEP and np.count_nonzero(self._ended):
            info = self._reset_now(info, self._ended.copy())
        return self._observe(), rewards, terminated, truncated, info

    def _reset_now(self, info: dict[str, Any], ended: Mask) -> dict[str, Any]:
        """Resets the ended instances under SAME_STEP, and adds their final values to `info`."""
        final_obs = np.full(self.num_envs, None, object)
        for index, obs in enumerate(iterate(self.observation_space, self._observe())):
            if ended[index]:
                final_obs[index] = obs
        final = {"final_obs": final_obs, "final_info": select_info(info, ended)}
        info = _overlay(select_info(info, ~ended), self._reset(ended), ended)
        return info | final | {"_final_obs": ended, "_final_info": ended}

    def _reset(self, mask: Mask) -> dict[str, Any]:
        obs, data, info = _unpack(
            "reset", self._functions.reset(self.data, mask.copy()), "obs, data"
        )
        self._keep("reset", data, "Its second value is data, not info.")
        self._store("reset", obs, mask, int(mask.sum()))
        self._steps[mask], self._ended[mask] = 0, False
        return self._spread("reset", info, mask)

    def _keep(self, function: str, data: Any, hint: str) -> None:
        """Keeps the `data` that a function returned.

        A function that returns its results in Gymnasium's order would put flags or an info in
        data's place. That is refused, with `hint`.
        """
        if _is_flags_or_empty(data) and not (self.data is None or _is_flags_or_empty(self.data)):
            raise InputError(f"{function} returned {data!r} as its data. {hint}")
        self.data = data

    def _store(self, function: str, obs: Any, instances: Mask | slice, count: int) -> None:
        """Checks the observations that `function` gave for `count` instances, and keeps them."""
        for part in self._parts:
            values = as_array(part.find(obs, function))
            if values.shape != (count, *part.shape):
                if values.shape == (self.num_envs, *part.shape):
                    function += f" returns the {count} masked instances only"
                part.batch(values, count, function)
            stored = part.find(self._obs, function)
            if stored.dtype.kind != "f" and values.dtype != stored.dtype:
                part.batch(values, count, function)  # A silent cast would change the values.
            stored[instances] = values
        if self.inspect:
            self.inspect(function, obs)

    def _observe(self) -> Any:
        return self._obs.copy() if isinstance(self._obs, np.ndarray) else copy.deepcopy(self._obs)

    def _per_instance(self, name: str, values: Any) -> NDArray[Any]:
        array = as_array(values)
        if array.shape != (self.num_envs,) or array.dtype.kind not in "biuf":
            raise InputError(
                f"step: {name} has shape {array.shape} and dtype {array.dtype}; "
                f"expected numbers of shape ({self.num_envs},)."
            )
        if name == "terminated" and array.dtype != bool and not np.isin(array, (0, 1)).all():
            raise InputError(
                f"step: terminated holds {array.dtype} values; expected true or false."
            )
        return array

    def _spread(self, function: str, info: Any, mask: Mask) -> dict[str, Any]:
        """Brings an info of the masked instances to Gymnasium's form: padded, with `_key` marks."""
        if not isinstance(info, dict):
            raise InputError(f"{function}: info must be a dict; got {type(info).__name__}.")
        spread: dict[str, Any] = {}
        for key, values in info.items():
            if isinstance(values, dict):
                spread[key] = self._spread(function, values, mask)
            elif values is None or is_tuple_of_batches(values):
                spread[key] = np.full(self.num_envs, None, object)
                for row, instance in enumerate(np.flatnonzero(mask)):
                    spread[key][instance] = reported({key: values}, key, row)
            else:
                array = as_array(values)
                if array.ndim and len(array) != mask.sum():
                    raise InputError(
                        f"{function}: info[{key!r}] has shape {array.shape}; "
                        f"expected {mask.sum()} values along the first axis."
                    )
                spread[key] = np.zeros((self.num_envs, *array.shape[1:]), array.dtype)
                spread[key][mask] = array
            if not str(key).startswith("_"):
                spread.setdefault(f"_{key}", mask.copy())
        return spread


class OneInstance(gymnasium.Env[Any, Any]):
    """Runs a `FunctionEnv` as a single environment, for `gymnasium.make`.

    It has no time limit of its own, since `gymnasium.make` adds one.
    """

    def __init__(self, functions: FunctionEnv, **kwargs: Any) -> None:
        self.observation_space, self.action_space = (
            functions.observation_space,
            functions.action_space,
        )
        self.compute_reward = functions.compute_reward
        self.compute_terminated = functions.compute_terminated
        self._vector = FunctionVectorEnv(functions, 1, None, AutoresetMode.DISABLED, None, kwargs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        obs, info = self._vector.reset(seed=seed)
        return self._first(obs), instance_info(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, rewards, terminated, _, info = self._vector.step(
            _copied(self.action_space, action, (None,))
        )
        return (
            self._first(obs),
            float(rewards[0]),
            bool(terminated[0]),
            False,
            instance_info(info, 0),
        )

    def _first(self, obs: Any) -> Any:
        return next(iterate(self._vector.observation_space, obs))


def _copied(space: Any, actions: Any, index: tuple[None, ...] = ()) -> Any:
    """A copy of nested actions, with `index` applied to each array."""
    paths = [path for path, _ in members(space)]
    return nest([(p, np.array(find(actions, p, dotted("action", p)))[index]) for p in paths])


def _is_flags_or_empty(data: Any) -> bool:
    return data.dtype == bool if isinstance(data, np.ndarray) else type(data) is dict and not data


def _unpack(function: str, result: Any, names: str) -> tuple[Any, ...]:
    """The values that `function` returned, with an empty info if it gave none."""
    count = names.count(",") + 1
    if not isinstance(result, tuple) or len(result) not in (count, count + 1):
        got = (
            f"{len(result)} values" if isinstance(result, tuple) else f"one {type(result).__name__}"
        )
        raise InputError(f"{function} returned {got}; expected {names}, and optionally info.")
    return result if len(result) > count else (*result, {})


def _overlay(info: dict[str, Any], fresh: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """`info` with the masked instances' entries taken from `fresh`."""
    merged = dict(fresh | info)
    for key in fresh.keys() & info.keys():
        if isinstance(fresh[key], dict):
            merged[key] = _overlay(info[key], fresh[key], mask)
        else:
            merged[key] = info[key].copy()
            merged[key][mask] = fresh[key][mask]
    return merged
