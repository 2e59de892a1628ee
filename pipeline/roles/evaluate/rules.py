"""Plays the user's own function or class, such as a hand-written rule, as a policy."""

import copy
import inspect
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.infos import snapshot
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper, Watchdog
from replayflow.pipeline.envs.steps import Mask, Step
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.schema import join
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.roles.users_policy import Inputs, UsersPolicy
from replayflow.pipeline.spaces.actions import Named

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, gymnasium.Space)
_TRIAL_EPISODES, _TRIAL_STEPS, _TRIAL_SECONDS = 8, 800, 0.5


class _TriedError(Exception):
    """A trial has gone on for long enough."""


class Rule:
    """A controller that asks the user's code, a `UsersPolicy`, for each instance's action."""

    def __init__(self, reference: str, watchdog: Watchdog = nullcontext) -> None:
        self._policy = UsersPolicy(reference, watchdog)
        self._asked: list[Inputs] | None = None
        """During a trial, the observations and infos that it has been asked about."""

    def begin(self, stepper: Stepper, seed: int) -> None:
        self._stepper = stepper
        if self._policy.takes_info:
            stepper.keep_infos()
        self._policy.begin(stepper.seats, stepper.folder)

    def act(self, last: Step | None, playing: Mask) -> Any:
        stepper, actions = self._stepper, self._stepper.spaces.actions
        instances, acting = playing.nonzero()[0].tolist(), stepper.acting
        inputs = [self._inputs(last, index) for index in instances]
        if self._asked is not None:
            self._asked += [(copy.deepcopy(obs), snapshot(info)) for obs, info in inputs]
        given = self._policy.act([acting[i] for i in instances], inputs, actions, stepper.folder)
        batch = _idle_actions(stepper)
        for name, values in given.items():
            batch[name][instances] = values
        return actions.nest(batch)

    def try_out(self, player: Player) -> None:
        """Plays some steps, and refuses a rule that fails in them, or a function with a state.

        That state would mix up the episodes that are played side by side. It shows in answers that
        depend on the order of the questions.
        """
        asked, deadline = list[Inputs](), time.monotonic() + _TRIAL_SECONDS

        def stop_in_time(*_: object) -> None:
            if len(asked) >= _TRIAL_STEPS or time.monotonic() > deadline:
                raise _TriedError

        self._asked = asked
        with suppress(_TriedError):
            player.play(self, range(_TRIAL_EPISODES), stop_in_time)
        self._asked = None
        if not _should_be_repeatable(self._policy.target):
            return
        shuffled = np.random.default_rng(0).permutation(len(asked)).tolist()
        one, other = (self._answers_in_order(asked, o) for o in (range(len(asked)), shuffled))
        if not all(np.allclose(one[name], other[name], rtol=1e-3) for name in one):
            raise InputError(
                f"{self._policy.reference} gives different actions for one observation, so it "
                "seems to keep a state. That would mix up the episodes that are played side by "
                "side. Make it a class with __call__(self, obs), and clear the state in its "
                "reset()."
            )

    def _answers_in_order(self, asked: Sequence[Inputs], order: Sequence[int]) -> Named:
        stepper, given = self._stepper, {}
        seats, actions = stepper.seats[:1], stepper.spaces.actions
        for index in order:
            obs, info = asked[index]
            with own_globals(index):
                inputs = copy.deepcopy(obs), snapshot(info)
                given[index] = self._policy.act(seats, [inputs], actions, stepper.folder)
        return join([given[index] for index in sorted(given)])

    def _inputs(self, last: Step | None, instance: int) -> Inputs:
        """The observation and the info that an instance has to answer now."""
        stepper = self._stepper
        if isinstance(stepper.env, Copies):
            obs = stepper.env.observations[instance]
        else:
            obs = stepper.spaces.nest({name: one[instance] for name, one in stepper.obs.items()})
        infos = stepper.first_infos if last is None else last.infos
        return obs, infos and infos[instance]


def _should_be_repeatable(target: Any) -> bool:
    """Whether `target` is a function that has no random generator of its own."""
    if not inspect.isfunction(target):
        return False
    used = inspect.getclosurevars(target)
    values = [*used.globals.values(), *used.nonlocals.values(), *(target.__defaults__ or ())]
    return not any(isinstance(value, _GENERATORS) for value in values)


def _idle_actions(stepper: Stepper) -> dict[str, Any]:
    """A legal action for each instance, since those of a vector environment all have to step."""
    actions = stepper.spaces.actions
    if isinstance(stepper.env, Copies):
        return {p.name: np.zeros((stepper.num_envs, *p.shape), p.dtype) for p in actions.parts}
    return dict(actions.flatten(stepper.random_actions(np.random.default_rng(0))))
