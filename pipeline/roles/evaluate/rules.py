"""Plays the user's own function or class, such as a hand-written rule, as a policy."""

import copy
import inspect
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.infos import snapshot
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Mask, Step, Stepper, Watchdog
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.spaces.actions import Actions, DiscretePart, Named
from replayflow.pipeline.spaces.arrays import as_array, checked_array, refuse_where
from replayflow.pipeline.usercode.folder import WorkingFolder
from replayflow.pipeline.usercode.loading import blame, load_object, parameters_of, users_traceback

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, gymnasium.Space)
_TRIAL_EPISODES, _TRIAL_STEPS, _TRIAL_SECONDS = 8, 800, 0.5


class _TriedError(Exception):
    """A trial has gone on for long enough."""


class Rule:
    """A controller that asks the user's code for each instance's action.

    A function serves all instances. Of a class, or of any other callable object, each instance has
    one of its own, whose `reset()` is called at each episode's start if it has one. The object is
    called, or else its `act` is. It gets the observation, and `info` if it names that argument.
    """

    def __init__(self, reference: str, watchdog: Watchdog = nullcontext) -> None:
        self._reference, self._watchdog = reference, watchdog
        self._target = load_object(reference)
        self._asked: list[tuple[Any, Any]] | None = None
        """During a trial, the observations and infos that it has been asked about."""
        with self._blaming():
            self._objects = [self._new_object()]
        if not callable(call := _call_of(self._objects[0])):
            raise InputError(
                f"{reference} is no policy. Expected a function of the observation, or a class "
                "whose objects can be called with one."
            )
        self._takes_info = "info" in parameters_of(call)

    def begin(self, stepper: Stepper, seed: int) -> None:
        self._stepper = stepper
        if self._takes_info:
            stepper.keep_infos()
        with self._blaming(stepper.folder):
            while len(self._objects) < stepper.num_envs:
                self._objects.append(self._new_object())

    def act(self, last: Step | None, playing: Mask) -> Any:
        stepper, actions = self._stepper, self._stepper.spaces.actions
        instances = playing.nonzero()[0].tolist()
        with self._blaming(stepper.folder):
            for instance in instances if last is None else ():
                _reset(self._objects[instance])
            inputs = [self._inputs(last, index) for index in instances]
            if self._asked is not None:
                self._asked += [(copy.deepcopy(obs), snapshot(info)) for obs, info in inputs]
            given = list(map(self._answer, instances, inputs))
        batch = _idle_actions(stepper)
        for name, values in self._checked(given, actions).items():
            batch[name][instances] = values
        return actions.nest(batch)

    def try_out(self, player: Player) -> None:
        """Plays some steps, and refuses a rule that fails in them, or a function with a state.

        That state would mix up the episodes that are played side by side. It shows in answers that
        depend on the order of the questions.
        """
        asked, deadline = list[tuple[Any, Any]](), time.monotonic() + _TRIAL_SECONDS

        def stop_in_time(*_: object) -> None:
            if len(asked) >= _TRIAL_STEPS or time.monotonic() > deadline:
                raise _TriedError

        self._asked = asked
        with suppress(_TriedError):
            player.play(self, range(_TRIAL_EPISODES), stop_in_time)
        self._asked = None
        if not _should_be_repeatable(self._target):
            return
        shuffled = np.random.default_rng(0).permutation(len(asked)).tolist()
        one, other = (self._answers_in_order(asked, o) for o in (range(len(asked)), shuffled))
        if not all(np.allclose(one[name], other[name], rtol=1e-3) for name in one):
            raise InputError(
                f"{self._reference} gives different actions for one observation, so it seems to "
                "keep a state. That would mix up the episodes that are played side by side. Make "
                "it a class with __call__(self, obs), and clear the state in its reset()."
            )

    def _answers_in_order(self, asked: Sequence[tuple[Any, Any]], order: Sequence[int]) -> Named:
        given = {}
        for index in order:
            obs, info = asked[index]
            with own_globals(index), self._blaming(self._stepper.folder):
                given[index] = self._answer(0, (copy.deepcopy(obs), snapshot(info)))
        return self._checked([given[i] for i in sorted(given)], self._stepper.spaces.actions)

    def _inputs(self, last: Step | None, instance: int) -> tuple[Any, Any]:
        """The observation and the info that an instance has to answer now."""
        stepper = self._stepper
        if isinstance(stepper.env, Copies):
            obs = stepper.env.observations[instance]
        else:
            obs = stepper.spaces.nest({name: one[instance] for name, one in stepper.obs.items()})
        infos = stepper.first_infos if last is None else last.infos
        return obs, infos and infos[instance]

    def _new_object(self) -> Any:
        # A copy of a function is the function itself, and that of a method has a new object.
        return self._target() if isinstance(self._target, type) else copy.deepcopy(self._target)

    def _answer(self, instance: int, inputs: tuple[Any, Any]) -> Any:
        call, (obs, info) = _call_of(self._objects[instance]), inputs
        with self._watchdog():
            action = call(obs, info=info) if self._takes_info else call(obs)
        # The rule may fill the same array again for the next instance.
        return action.copy() if isinstance(action, np.ndarray) else copy.deepcopy(action)

    def _checked(self, given: Sequence[Any], actions: Actions) -> Named:
        """Stacks actions part by part. It refuses a wrong size, a NaN or an unknown choice."""
        named, stacked = [actions.flatten(action, self._reference) for action in given], {}
        for part in actions.parts:
            what = f"{self._reference}: {part.name}"
            rows = [_of_shape(one[part.name], part.shape, what) for one in named]
            values = checked_array(rows, (len(rows), *part.shape), part.dtype, what)
            if isinstance(part, DiscretePart):
                low, high = part.bounds()
                outside = (values < low) | (values > high)
                refuse_where(outside, values, None, what, f"a choice from {low} to {high}")
            stacked[part.name] = values
        return stacked

    @contextmanager
    def _blaming(self, folder: WorkingFolder | None = None) -> Iterator[None]:
        """Runs the user's code in the simulator's folder, and names the rule in its errors."""
        try:
            with folder or nullcontext():
                yield
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{self._reference} failed: {blame(error)}{users_traceback(error)}"
            ) from error


def _should_be_repeatable(target: Any) -> bool:
    """Whether `target` is a function that has no random generator of its own."""
    if not inspect.isfunction(target):
        return False
    used = inspect.getclosurevars(target)
    values = [*used.globals.values(), *used.nonlocals.values(), *(target.__defaults__ or ())]
    return not any(isinstance(value, _GENERATORS) for value in values)


def _call_of(target: Any) -> Callable[..., Any]:
    call: Callable[..., Any] = target if callable(target) else getattr(target, "act", target)
    return call


def _reset(target: Any) -> None:
    """Calls `reset()` of a rule's object, or of the object whose method it is, if there is one."""
    owner = target.__self__ if inspect.ismethod(target) else target
    if callable(reset := getattr(owner, "reset", None)):
        reset()


def _of_shape(value: Any, shape: tuple[int, ...], what: str) -> Any:
    """`value` as an array of `shape`. A bare number does for an array of one, and the reverse."""
    try:
        array = as_array(value)
        if array.dtype.kind in "biuf":
            return array.reshape(shape)
    except (ValueError, TypeError):
        pass
    expected = f"numbers of shape {shape}" if shape else "one number"
    raise InputError(f"{what} is {repr(value)[:200]}; expected {expected}.")


def _idle_actions(stepper: Stepper) -> dict[str, Any]:
    """A legal action for each instance, since those of a vector environment all have to step."""
    actions = stepper.spaces.actions
    if isinstance(stepper.env, Copies):
        return {p.name: np.zeros((stepper.num_envs, *p.shape), p.dtype) for p in actions.parts}
    return dict(actions.flatten(stepper.random_actions(np.random.default_rng(0))))
