"""Plays a seeded trace of random actions, and says where two traces differ."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper

Key = tuple[str, int]
"""The name of a field, and the number of a step. Step 0 is the reset."""
Trace = dict[Key, NDArray[Any]]
"""What a play showed, in the order of its steps."""
Suspects = dict[Key, NDArray[np.bool_]]
"""Marks the elements of a trace that may yet prove to depend on the condition that is tried."""

_LEAST_STEPS, _LEAST_STEPS_IF_SLOW = 12, 3
_SLOW_STEP_SECONDS = 0.04
"""A simulator is slow if its quickest step takes longer. A busy machine hardly changes that."""
_KEPT_FIELDS = 20


class Effort(NamedTuple):
    """How long the probe looks. It always plays 12 steps, or 3 if the simulator is slow."""

    steps: int
    """The most steps of a trace."""
    seconds: float
    """The time that each comparison may spend on further steps."""


BRIEF, THOROUGH = Effort(12, 0.05), Effort(1000, 0.5)
"""The efforts of `train` and of `check-env`."""


class Difference(NamedTuple):
    """One element in which two traces differ, and its value in each."""

    field: str
    step: int
    one: Any
    other: Any

    @classmethod
    def first(cls, suspects: Suspects, one: Trace, other: Trace) -> Self:
        """The earliest of the `suspects`."""
        key, marks = next(iter(suspects.items()))
        index = tuple(np.argwhere(marks)[0])
        return cls(*key, one[key][index], other[key][index])

    @property
    def place(self) -> str:
        """Words such as "reward at step 3", for a message."""
        return f"{self.field} at {f'step {self.step}' if self.step else 'the reset'}"


def play(
    stepper: Stepper,
    steps: int,
    seconds: float = math.inf,
    before_step: Callable[[int], None] = lambda number: None,
    seed: int = 0,
) -> Trace:
    """Resets `stepper` with `seed`, and takes up to `steps` random steps, alike every time.

    It stops early once `seconds` have passed. `before_step` is given the number of each step.
    Every array of the trace has the instances along its first axis.
    """
    rng, deadline, quickest = np.random.default_rng(0), time.monotonic() + seconds, math.inf
    with own_globals(seed):
        stepper.reset(seed)
        trace = {(name, 0): values for name, values in stepper.obs.items()}
        for number in range(1, steps + 1):
            before_step(number)
            began = time.monotonic()
            step = stepper.step(stepper.random_actions(rng))
            quickest = min(quickest, time.monotonic() - began)
            ended = step.terminated | step.truncated
            fields = {**step.next_obs, "reward": step.reward, "end of episode": ended}
            trace |= {(name, number): values for name, values in fields.items()}
            least = _LEAST_STEPS_IF_SLOW if quickest > _SLOW_STEP_SECONDS else _LEAST_STEPS
            if number >= least and time.monotonic() > deadline:
                break
    return trace


def remaining(suspects: Suspects) -> Suspects:
    """The suspects that still mark an element, cut off after the step of the twentieth.

    One difference is enough, and the earliest take the fewest steps to play again.
    """
    marked = {key: marks for key, marks in suspects.items() if marks.any()}
    last = max((step for _, step in list(marked)[:_KEPT_FIELDS]), default=0)
    return {key: marks for key, marks in marked.items() if key[1] <= last}


def last_step(trace: Trace) -> int:
    """The number of steps that it takes to play all of a trace, or of some suspects, again."""
    return max((step for _, step in trace), default=0)
