"""Finds instances that ignore their seeds, and go through the same episodes as one another.

That happens where each makes its own generator with a fixed seed, or walks through a table of days.
Side by side they would play one episode many times, which a score would count as many.
"""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper

_STEPS, _SECONDS = 300, 0.5


def instances_repeat(stepper: Stepper, most_steps: int) -> bool:
    """Whether the instances of `stepper`, which have just been made, repeat one another.

    They do if two with different seeds play the same episode, and then another one with the same
    seeds. Most simulators begin differently for each seed, and are not stepped at all. No episode
    is played for more than `most_steps`.
    """
    if not isinstance(stepper.env, Copies) or stepper.num_envs < 2:
        return False
    if not all((values == values[0]).all() for values in stepper.obs.values()):
        return False
    deadline = time.monotonic() + _SECONDS
    if (first := _shared_episode(stepper, min(most_steps, _STEPS), deadline)) is None:
        return False
    again = _shared_episode(stepper, len(first) - 1, np.inf)
    return again is not None and not (
        len(again) == len(first) and all(map(np.array_equal, first, again))
    )


def _shared_episode(stepper: Stepper, steps: int, deadline: float) -> list[NDArray[Any]] | None:
    """Has two instances take the same actions. Returns what they show, or None if they differ."""
    rng, actions = np.random.default_rng(0), stepper.spaces.actions
    with own_globals(0):
        stepper.reset(0, np.arange(stepper.num_envs) < 2)
        shown = [_side_by_side(*stepper.obs.values())]
        while np.array_equal(*shown[-1]) and len(shown) <= steps and time.monotonic() < deadline:
            drawn = actions.flatten(stepper.random_actions(rng))
            same = {name: values[[0] * len(values)] for name, values in drawn.items()}
            step = stepper.step(actions.nest(same))
            ended = step.terminated | step.truncated
            shown.append(_side_by_side(*step.next_obs.values(), step.reward, ended))
            if ended[0]:
                break
    return shown if np.array_equal(*shown[-1]) else None


def _side_by_side(*fields: NDArray[Any]) -> NDArray[Any]:
    """All the values of the first two instances, as (2, values)."""
    return np.hstack([values[:2].reshape(2, -1) for values in fields])
