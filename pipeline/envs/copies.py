"""Steps several instances of a single environment as one vector environment.

Gymnasium's `SyncVectorEnv` would do that too, but it casts observations without a look at their
values, and costs as much as a small simulator's own step.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.nesting import nest
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.spaces import parts_of

Vector = VectorEnv[Any, Any, Any]


class Copies(VectorEnv[Any, Any, Any]):
    """A vector environment made of single ones, which it steps one after another.

    Those that have a `begin_step`, since they work in other processes, are all sent their actions
    first, and so step at the same time. It has no autoreset: the caller resets an instance whose
    episode has ended. Observations keep the dtype that they came in.
    """

    autoreset_mode = AutoresetMode.DISABLED

    def __init__(self, envs: Sequence[Any], aux_keys: Sequence[str] = ()) -> None:
        """Takes the instances, each of which is a `ScalarEnv` or a proxy for one."""
        self.envs, self.num_envs = envs, len(envs)
        self.single_observation_space = envs[0].observation_space
        self.single_action_space = envs[0].action_space
        Actions.of(self.single_action_space)  # Refuses what `batch_space` would fail on.
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.inspect: Callable[[str, Any], None] | None = None
        """Is called with each observation before it is batched, which would hide a wrong dtype."""
        self._parts = list(parts_of(self.single_observation_space, aux_keys))
        for env in envs[1:]:
            parts = list(parts_of(env.observation_space, aux_keys))
            if parts != self._parts or env.action_space != self.single_action_space:
                raise InputError("Two instances of the environment have different spaces.")
        self._starts: list[tuple[Any, dict[str, Any]]] = [(None, {})] * self.num_envs
        self._obs: Sequence[Any] = [None] * self.num_envs
        self._paused = [False] * self.num_envs
        self._steps_at_once = self.num_envs > 1 and hasattr(envs[0], "begin_step")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")
        obs, info = list(self._obs), dict[str, Any]()
        for index in range(self.num_envs) if mask is None else np.flatnonzero(mask).tolist():
            start = self.envs[index].reset(seed=None if seed is None else seed + index)
            obs[index], self._starts[index], self._paused[index] = start[0], start, False
            info = self._add_info(info, start[1], index)
        return self._batch(obs, "reset"), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        results = self._step_each(iterate(self.action_space, actions))
        obs, rewards, terminated, truncated, infos = zip(*results, strict=True)
        info: dict[str, Any] = {}
        if any(infos):
            for index, one in enumerate(infos):
                info = self._add_info(info, one, index)
        return (
            self._batch(obs, "step"),
            np.array(rewards, np.float64),
            np.array(terminated, bool),
            np.array(truncated, bool),
            info,
        )

    @property
    def observations(self) -> Sequence[Any]:
        """Each instance's latest observation, as the simulator gave it."""
        return self._obs

    def pause(self, mask: NDArray[np.bool_]) -> None:
        """Stops stepping the masked instances. Until its next reset, each of them repeats the
        observation and info of its last reset.
        """
        self._paused = (mask | self._paused).tolist()

    def close_extras(self, **_: Any) -> None:
        with ExitStack() as stack:
            for env in self.envs:
                stack.callback(env.close)

    def _step_each(self, actions: Iterable[Any]) -> list[tuple[Any, ...]]:
        instances = list(zip(self.envs, actions, self._paused, self._starts, strict=True))
        for env, action, paused, _ in instances if self._steps_at_once else ():
            if not paused:
                env.begin_step(action)
        return [
            (start[0], 0.0, False, False, start[1]) if paused else env.step(action)
            for env, action, paused, start in instances
        ]

    def _batch(self, obs: Sequence[Any], function: str) -> Any:
        self._obs = obs
        if self.inspect:
            for one in obs:
                self.inspect(function, one)
        return nest([(part.path, _stack(part, obs, function)) for part in self._parts])


def _stack(part: Part, obs: Sequence[Any], function: str) -> Any:
    """One part of all instances' observations."""
    return part.stack([part.find(one, function) for one in obs] if part.path else obs, function)
