"""Calls a goal environment's `compute_reward` and `compute_terminated`, wherever they are held."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.envs.generators import generators_of, undone
from replayflow.pipeline.envs.goals.stand_in import stand_in
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.external import ExternalEnv
from replayflow.pipeline.envs.make.host import HostedEnv
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import as_array
from replayflow.pipeline.spaces.spaces import Spaces
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import blame

ACHIEVED, DESIRED = "obs.achieved_goal", "obs.desired_goal"

Goals = NDArray[Any]
Infos = Sequence[Mapping[str, Any]]
Numbers = NDArray[np.float64]


def has_goal_keys(spaces: Spaces) -> bool:
    """Whether the observation is a Dict with the three keys of a goal environment."""
    keys = {part.path[0] for part in spaces.parts if part.path}
    return keys >= {"observation", "achieved_goal", "desired_goal"}


class GoalRules:
    """Computes the rewards and the endings that steps would have had under any goals.

    Of several instances, the first one's functions answer for all. They may have side effects, such
    as drawing a new goal. So those of an instance that `is_playing` are called on a stand-in, and
    draws from shared generators are taken back.

    Goals have one row for each step, and `infos` one entry.
    """

    def __init__(
        self, env: Any, folder: WorkingFolder | None = None, is_playing: bool = True
    ) -> None:
        self._folder, self._is_playing = folder or WorkingFolder(), is_playing
        self.is_external = isinstance(env, ExternalEnv)
        *_, inner = holders = [*layers(env)] or [env]
        self._host = inner.host if isinstance(inner, HostedEnv) else None
        if isinstance(inner, AsyncVectorEnv):  # An error in a call would end its processes.
            with self._folder, closing(inner.env_fns[0]()) as one:
                holders += layers(one)
        self._originals = {
            name: next(filter(None, (getattr(one, name, None) for one in holders)), None)
            for name in ("compute_reward", "compute_terminated")
        }
        self._generators, self._is_inside = generators_of(env), False

    @cached_property
    def _functions(self) -> Any:
        """The functions to call. A stand-in is copied at the first call, by when a live system has
        been set up.
        """
        return stand_in(self._originals) if self._is_playing else self._originals

    @contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        """Takes back the block's random draws.

        Every call of a goal function does so by itself, but one block around several calls costs
        less.
        """
        if self._is_inside:
            yield
            return
        self._is_inside = True
        try:
            with self._folder, own_globals(), undone(self._generators):
                yield
        finally:
            self._is_inside = False

    def rewards(self, achieved: Goals, desired: Goals, infos: Infos) -> Numbers:
        """What `compute_reward` gives for each step."""
        rewards = self._compute("compute_reward", achieved, desired, infos)
        if rewards is None:
            raise InputError("The environment has no compute_reward.")
        return rewards

    def endings(self, achieved: Goals, desired: Goals, infos: Infos) -> NDArray[np.bool_] | None:
        """What `compute_terminated` gives for each step, or None if the environment has none."""
        flags = self._compute("compute_terminated", achieved, desired, infos)
        return None if flags is None else flags != 0

    def own_goals(
        self, achieved: Goals, before: Goals, after: Goals, infos: Infos, given: Numbers
    ) -> tuple[Goals, Numbers]:
        """The goals that real steps were judged by, and what `compute_reward` gives for them.

        `before` and `after` are the desired goals on either side of each step. Where a step moved
        the goal, it is taken to be the one that better explains the `given` reward.
        """
        rewards = self.rewards(achieved, after, infos)
        if np.array_equal(before, after):
            return after, rewards
        earlier, goals = self.rewards(achieved, before, infos), after.copy()
        is_better = np.abs(earlier - given) < np.abs(rewards - given)
        goals[is_better] = before[is_better]
        return goals, np.where(is_better, earlier, rewards)

    def _compute(self, name: str, achieved: Goals, desired: Goals, infos: Infos) -> Numbers | None:
        if self._host is not None:
            asked = (name, achieved, desired, infos)
            hosted: Numbers | None = self._host.call(_in_host, self._is_playing, *asked)
            return hosted
        if (function := self._functions[name]) is None:
            return None
        try:
            with self.leaving_no_trace():
                values = _for_each(function, achieved, desired, infos)
        except NotImplementedError:  # A base class declares it, and this one has none.
            return None
        except Exception as error:
            raise InputError(f"{name} failed: {blame(error)}") from error
        if not np.isfinite(values).all():
            raise InputError(f"{name} gave {values[~np.isfinite(values)][0]}; expected a number.")
        return values


_HOSTS_RULES: dict[bool, GoalRules] = {}
"""In a host, the rules of its one environment, by whether that is playing."""


def _in_host(env: Any, is_playing: bool, *arguments: Any) -> Numbers | None:
    """Calls a goal function inside a host's process."""
    if is_playing not in _HOSTS_RULES:
        _HOSTS_RULES[is_playing] = GoalRules(env, is_playing=is_playing)
    return _HOSTS_RULES[is_playing]._compute(*arguments)


def _for_each(
    function: Callable[..., Any], achieved: Goals, desired: Goals, infos: Infos
) -> Numbers:
    """Calls a goal function for several steps, and returns one number for each.

    Gymnasium-Robotics asks these functions to take one step, and Stable-Baselines3 a batch with an
    array of infos. A batch is far quicker, but a function that was not written for one may answer
    it wrongly. So its largest and smallest answers are asked for again singly.
    """

    def single(index: Any) -> float:
        answer = function(achieved[index].copy(), desired[index].copy(), infos[index])
        return float(as_array(answer).item())

    values = None
    with suppress(Exception):
        answers = function(achieved.copy(), desired.copy(), np.array(infos, object))
        values = as_array(answers).astype(np.float64).reshape(len(infos))
    if values is not None:
        extremes = [values.argmin(), values.argmax()]
        try:
            singly = [single(index) for index in extremes]
        except Exception:  # The function takes only batches.
            return values
        if np.allclose(singly, values[extremes]):
            return values
    return np.array([single(index) for index in range(len(infos))])
