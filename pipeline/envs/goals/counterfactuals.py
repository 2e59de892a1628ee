"""Takes steps that reach their goals, which random steps seldom do.

A trial repeats a seeded first step under another goal, in one of two ways. The goal is *placed* in
the attribute where the simulator keeps it, if that can be found. Or it is *pretended*: the
simulator's results are rewritten on their way out, which shows what the wrappers make of them.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.generators import fixed_entropy, generators_of, undone
from replayflow.pipeline.envs.goals.real_steps import GoalRewardError
from replayflow.pipeline.envs.goals.rules import ACHIEVED, DESIRED, GoalRules
from replayflow.pipeline.envs.infos import instance_info
from replayflow.pipeline.envs.layers import intercept, layers, spaces_of
from replayflow.pipeline.envs.make.scalar import ScalarEnv
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.spaces.arrays import as_array

Array = NDArray[Any]

_SEEDS = 3
_LEAST_PRETENDED, _MOST_PRETENDED, _SECONDS = 6, 60, 0.3
"""The number of goals that are pretended for each seed, and the time that more may take."""
_CONFIRMATIONS = 10
"""How often a fault must repeat. Unseeded noise does so in one trial of a million."""
_GOAL_NAME = re.compile("goal|target|desired", re.IGNORECASE)
_PLAIN = (ScalarEnv, SyncVectorEnv, wrappers.TimeLimit, wrappers.OrderEnforcing)


def ends_at_goal(env: Any, settings: EnvSettings) -> bool | None:
    """Whether reaching the goal ends an episode where no `compute_terminated` says so.

    It returns None if no goal could be placed. `env` is a `ScalarEnv` or a vector environment, and
    is reset and stepped.
    """
    with _trials_of(env, settings) as all_trials:
        for trials in all_trials:
            for seed in range(_SEEDS):
                real = trials.play(seed)
                if real and not real.terminated and (placed := trials.place(seed, real)):
                    return placed[1].terminated and not placed[1].is_end_stated
    return None


def check_rewards_at_goals(env: Any, settings: EnvSettings) -> None:
    """Raises if another goal changes a step's reward by more or less than `compute_reward` says.

    `env` is a `ScalarEnv` or a vector environment, and is reset and stepped.
    """
    with _trials_of(env, settings) as all_trials:
        for trials in all_trials:
            for seed in range(_SEEDS):
                if (real := trials.play(seed)) is None:
                    continue
                for replay, other in trials.under_other_goals(seed, real):
                    if _disagree(real, other) and all(
                        _disagree(trials.play(seed), replay()) for _ in range(_CONFIRMATIONS)
                    ):
                        raise GoalRewardError(
                            f"With the goal at {other.goal} and {other.achieved} achieved, step "
                            f"gives {other.reward:g} and compute_reward {other.explained:g}. With "
                            f"the goal at {real.goal} they give {real.reward:g} and "
                            f"{real.explained:g}. Does a wrapper change the goals or the rewards?"
                        )


class _Core(NamedTuple):
    """A step as the simulator gave it, beneath the wrappers."""

    achieved: Array
    goal: Array
    reward: Array
    terminated: Array


class _Result(NamedTuple):
    """The first instance's step, as a run would get it."""

    achieved: Array
    goal: Array
    reward: float
    explained: float
    terminated: bool
    is_end_stated: bool
    core: _Core


Repeat = Callable[[], _Result | None]


class _Trials:
    """Plays the first step of an episode again and again, under different goals."""

    def __init__(self, env: Any, core: Any, settings: EnvSettings) -> None:
        """`core` is the innermost layer of `env` that is a goal environment."""
        self._core, self._generators = core, generators_of(env)
        self._rules, self._core_rules = (GoalRules(one, is_playing=False) for one in (env, core))
        self._stepper = Stepper(
            Copies([env], settings.aux_keys) if isinstance(env, ScalarEnv) else env, settings, 0
        )
        self._stepper.keep_infos()
        chain = list(layers(env))
        outside = chain[: [layer is core for layer in chain].index(True)]
        self._is_wrapped = not all(isinstance(layer, _PLAIN) for layer in outside)
        self._has_own_rewards = any(hasattr(type(layer), "compute_reward") for layer in outside)

    def under_other_goals(self, seed: int, real: _Result) -> Iterator[tuple[Repeat, _Result]]:
        """Steps like `real` under other goals, each with a function that plays it again."""
        if placed := self.place(seed, real):
            yield placed
        # A vector environment may have begun its next episode by the time that it answers.
        if not self._is_wrapped or (isinstance(self._core, VectorEnv) and real.terminated):
            return
        deadline = time.monotonic() + _SECONDS
        for count, goal in enumerate(_goals_between(real.core.achieved, real.core.goal, seed)):
            if count >= _LEAST_PRETENDED and time.monotonic() > deadline:
                return
            other = (replay := partial(self.play, seed, pretended=goal))()
            # A wrapper with rewards of its own may read the simulator, which knows of no pretence.
            if other and not (self._has_own_rewards and other.reward == real.reward):
                yield replay, other

    def place(self, seed: int, real: _Result) -> tuple[Repeat, _Result] | None:
        """Plays the step `real` again, with its goal placed where the step ends up.

        It returns None unless the simulator reacts to that.
        """
        goal = real.core.achieved
        for name in _goal_attributes(self._core):
            other = (replay := partial(self.play, seed, placed=(name, real.core.goal, goal)))()
            if other and _same(other.core.goal, goal) and _same(other.core.achieved, goal):
                before, after = real.core, other.core
                if (after.reward != before.reward).any() or other.terminated != real.terminated:
                    return replay, other
        return None

    def play(
        self,
        seed: int,
        placed: tuple[str, Array, Array] | None = None,
        pretended: Array | None = None,
    ) -> _Result | None:
        """Plays the first step of an episode, or returns None if that shows nothing.

        `placed` names an attribute, the goal that it must hold, and the one to put there.
        `pretended` is a goal to write into the simulator's results instead.
        """
        seen: list[_Core] = []

        def after_reset(result: Any) -> Any:
            if pretended is None or not isinstance(result, tuple):
                return result
            return {**result[0], "desired_goal": pretended.copy()}, result[1]

        def after_step(result: Any) -> Any:
            values = (result[0]["achieved_goal"], result[0]["desired_goal"], *result[1:3])
            seen.append(_Core(*(as_array(one).copy() for one in values)))
            return result if pretended is None else self._pretend(result, seen[-1], pretended)

        stepper = self._stepper
        try:
            with own_globals(seed), undone(self._generators), fixed_entropy(), ExitStack() as stack:
                stack.callback(intercept(self._core, after_reset, after_step))
                stepper.reset(seed)
                if placed is not None:
                    stack.enter_context(_placing(self._core, *placed))
                step = stepper.step(stepper.random_actions(np.random.default_rng(seed)))
            before, goal = step.obs[DESIRED][:1], step.next_obs[DESIRED][:1]
            if placed is None and not np.array_equal(before, goal):
                return None  # It is not known which of the two goals the step was judged by.
            asked = (step.next_obs[ACHIEVED][:1], goal, [step.info_of(0)])
            explained, stated = self._rules.rewards(*asked), self._rules.endings(*asked)
            ends = (bool(step.terminated[0]), stated is not None and bool(stated[0]))
            return _Result(asked[0][0], goal[0], step.reward[0], explained[0], *ends, seen[-1])
        except TimeoutError:
            raise
        except Exception:  # A simulator need not be able to take a goal that it has not chosen.
            return None

    def _pretend(self, result: Any, real: _Core, goal: Array) -> Any:
        """The result of a step, with the goal and the reward that it would have had under
        `goal`."""
        obs, _, *rest = result
        if isinstance(self._core, VectorEnv):
            achieved, goals = real.achieved, (real.goal, goal)
            infos = [instance_info(rest[-1], index) for index in range(len(goal))]
        else:
            achieved, goals, infos = real.achieved[None], (real.goal[None], goal[None]), rest[-1:]
        old, new = (self._core_rules.rewards(achieved, one, infos) for one in goals)
        reward = real.reward + (new - old).reshape(real.reward.shape)
        return {**obs, "desired_goal": goal.copy()}, reward[()], *rest


@contextmanager
def _trials_of(env: Any, settings: EnvSettings) -> Iterator[list[_Trials]]:
    """The trials for `env`, if it has a goal environment inside.

    An `AsyncVectorEnv`'s instances are out of reach, so one more is made here and tried as well.
    """
    with ExitStack() as stack:
        envs, (*_, inner) = [env], layers(env)
        if isinstance(inner, AsyncVectorEnv):
            envs.append(stack.enter_context(closing(ScalarEnv(inner.env_fns[0](), False))))
        cores = [[layer for layer in layers(one) if _is_goal_env(layer)] for one in envs]
        yield [
            _Trials(one, core[-1], settings) for one, core in zip(envs, cores, strict=True) if core
        ]


def _is_goal_env(layer: Any) -> bool:
    space = spaces_of(layer)[0]
    has_goals = isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space)
    return has_goals and any(
        isinstance(one, AsyncVectorEnv) or getattr(one, "compute_reward", None)
        for one in layers(layer)
    )


def _disagree(real: _Result | None, other: _Result | None) -> bool:
    """Whether the change of goal changes the two rewards by different amounts."""
    if real is None or other is None:
        return False
    changes = np.array([other.reward - real.reward, other.explained - real.explained])
    size = np.abs([real.reward, real.explained, other.reward, other.explained]).max()
    return bool(np.ptp(changes) > 0.02 * np.abs(changes).max() + 1e-3 * size)


def _goals_between(achieved: Array, goal: Array, seed: int) -> Iterator[Array]:
    """`achieved`, and then points towards `goal` on every scale, since a tolerance may be any."""
    shares = 10 ** np.random.default_rng(seed).uniform(-3, 0, _MOST_PRETENDED)
    for share in (0, *shares):
        between = achieved + share * np.subtract(goal, achieved, dtype=np.float64)
        yield np.asarray(between if goal.dtype.kind == "f" else between.round(), goal.dtype)


def _goal_attributes(core: Any) -> dict[str, tuple[dict[Any, Any], Any]]:
    """Each value in a simulator whose name suggests a goal, as its dict and key, by dotted name."""
    found = {}

    def search(holder: Any, path: str, depth: int) -> None:
        members = holder if isinstance(holder, dict) else getattr(holder, "__dict__", None)
        if not isinstance(members, dict):
            return
        for key, value in members.items():
            name = f"{path}.{key}"
            if isinstance(value, np.ndarray | np.number | float | int | list | tuple):
                if _GOAL_NAME.search(name):
                    found[name] = members, key
            elif depth and not isinstance(value, spaces.Space) and len(members) < 1000:
                search(value, name, depth - 1)

    search(core, "", 2)
    return found


@contextmanager
def _placing(core: Any, name: str, old: Array, new: Array) -> Iterator[None]:
    """Puts the goal `new` into the attribute `name`, which must hold `old`, for the block."""
    members, key = _goal_attributes(core)[name]
    kept = members[key]
    if not _same(kept, old):
        raise LookupError(f"{name} does not hold the goal.")
    value = new.reshape(np.shape(kept)).astype(np.asarray(kept).dtype)
    members[key] = value if isinstance(kept, np.ndarray) else type(kept)(value.tolist())
    try:
        yield
    finally:
        members[key] = kept


def _same(one: Any, other: Array) -> bool:
    """Whether two goals are equal, but for their shapes and the rounding of float32."""
    return np.size(one) == other.size and np.allclose(np.ravel(one), other.ravel(), 1e-6, 1e-9)
