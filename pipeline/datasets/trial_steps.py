"""Plays a few random episodes in a run's simulator, for recorded data to be compared with."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from replayflow.pipeline.envs.check.checks import blaming, time_limit
from replayflow.pipeline.envs.make.external import ExternalError
from replayflow.pipeline.envs.make.instances import start
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.envs.worlds.stepping import WorldStepper
from replayflow.pipeline.replay.schema import Rows, join
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.runs.record import Record

FIRST = "first"
"""The name of the array that marks the first step of each episode."""

# The length of each episode. Most end after one step, to show many resets, and the others show
# where steps lead.
_EPISODE_STEPS = (50, 1, 1, 1) * 16
_MOST_SECONDS = 5
_MOST_BYTES = 1 << 26


class TrialSteps(NamedTuple):
    """An environment's observation space and random steps. An `ExternalEnv` has no steps,
    and nor has a world, in which a policy's steps depend on the other agents.
    """

    observation_space: Any
    steps: Rows | None = None
    info_keys: frozenset[str] = frozenset()
    """The keys in its steps' `info`, which are gathered only for hindsight."""


def play_trial_steps(record: Record) -> TrialSteps:
    """Makes one instance of the run's environment, and steps it for a few seconds at most."""
    watchdog = partial(time_limit, record.config.collect.step_timeout_seconds)
    with own_globals(0), blaming("making the environment"):
        try:
            stepper = start(record.recipe, 1, 0, watchdog)
        except ExternalError as external:
            return TrialSteps(external.env.observation_space)
        if isinstance(stepper, WorldStepper):
            with closing(stepper):
                return TrialSteps(stepper.env.single_observation_space)
        if row_kind(record.config).relabels:
            stepper.keep_infos()
        rows, keys, size = list[Rows](), set[str](), 0
        deadline = time.monotonic() + _MOST_SECONDS
        # A run restarts a simulator that crashes, so here a crash only ends the sample.
        with closing(stepper), suppress(Exception):
            for step, is_first in _random_steps(stepper):
                rows.append(_row_of(step, is_first))
                keys.update(step.info_of(0))
                size += sum(values.nbytes for values in rows[-1].values())
                if size > _MOST_BYTES or time.monotonic() > deadline:
                    break
    space = stepper.env.single_observation_space
    return TrialSteps(space, join(rows) if rows else None, frozenset(keys))


def _random_steps(stepper: Stepper) -> Iterator[tuple[Step, bool]]:
    rng = np.random.default_rng(0)
    for length in _EPISODE_STEPS:
        stepper.reset(int(rng.integers(2**31)))
        for number in range(length):
            yield (step := stepper.step(stepper.random_actions(rng))), number == 0
            if 0 in step.episodes:
                break


def _row_of(step: Step, is_first: bool) -> Rows:
    """The first instance's step, in the form of a recorded one."""
    arrays = step.obs | step.action | {f"next_{k}": v for k, v in step.next_obs.items()}
    arrays |= {"terminated": step.terminated, FIRST: np.array([is_first])}
    return {name: values[:1].copy() for name, values in arrays.items()}
