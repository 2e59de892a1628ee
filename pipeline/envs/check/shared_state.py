"""Finds instances that change one another's episodes.

Sharing a random generator is no fault, so the second instance's draws are undone.
"""

import math
import time
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.generators import generators_of, undone
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.scalar import ScalarEnv
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.errors import InputError

_STEPS, _STEPS_IF_SLOW = 12, 3
_SLOW_SECONDS = 0.04
"""Of the quickest step, which a busy machine hardly changes."""
_KEPT_SUSPECTS = 20
_PLAYS = 20
"""A coin that no seed governs passes for shared state once in a million times."""

Trace = dict[tuple[str, int], NDArray[Any]]
"""Each field's values, by the number of the step."""


def check_members(env: Any, aux_keys: tuple[str, ...]) -> None:
    """Refuses a `SyncVectorEnv` whose instances share state: no setting can part those."""
    for layer in layers(env):
        if isinstance(layer, SyncVectorEnv) and layer.num_envs > 1:
            field = None
            with suppress(InputError):  # A vector wrapper may be what makes their spaces usable.
                pair = [Copies([ScalarEnv(one, False)], aux_keys) for one in layer.envs[:2]]
                field = shared_field(Stepper(pair[0], aux_keys, 0), Stepper(pair[1], aux_keys, 1))
            if field is not None:
                raise InputError(
                    f"The instances in the SyncVectorEnv share state: stepping one changes "
                    f"another's {field}. Return one instance and set env.exclusive=process. If "
                    "they are meant to, set env.check=false."
                )


def shared_field(
    first: Stepper, second: Stepper, steps: int = _STEPS, seconds: float = 0
) -> str | None:
    """A field of `first` whose value, or whose change in a step, is the same whenever it plays
    alone, and another whenever `second` plays beside it. `steps` beyond the usual are played as
    far as they fit in `seconds`."""
    alone = _play(first, None, steps, time.monotonic() + seconds)
    steps = max(number for _, number in alone)
    suspects = {key: np.ones((2, *values.shape), bool) for key, values in alone.items()}
    # Twice the coins take one toss more.
    coins = sum(suspect.size for suspect in suspects.values())
    for turn in range(2, 2 + _PLAYS + coins.bit_length()):
        # The Thue-Morse order has no period that a simulator's cycle of scenarios could match.
        beside = second if turn.bit_count() % 2 else None
        trace = _play(first, beside, steps)
        for key in trace:
            suspects[key] &= _repeats(alone, trace, *key) == (beside is None)
        if not (found := [key for key, suspect in suspects.items() if suspect.any()]):
            return None
        steps = found[:_KEPT_SUSPECTS][-1][1]
        suspects = {key: suspect for key, suspect in suspects.items() if key[1] <= steps}
    return found[0][0]


def _repeats(one: Trace, other: Trace, name: str, number: int) -> NDArray[np.bool_]:
    """Whether two plays agree on each value, and on its change since the step before. A clock
    that no reset zeroes repeats only in the latter, and only up to rounding."""
    before = max(number - 1, 1)
    values = np.stack([trace[name, n] for trace in (one, other) for n in (number, before)])
    is_float = values.dtype.kind == "f"
    rounding = 2 * np.finfo(values.dtype).eps * np.abs(values).max(axis=0) if is_float else 0
    changes = np.subtract(values[::2], values[1::2], dtype=np.result_type(values, np.float32))
    return np.stack([values[0] == values[2], np.abs(changes[0] - changes[1]) <= rounding])


def _play(
    first: Stepper, second: Stepper | None, steps: int, deadline: float | None = None
) -> Trace:
    """With no `deadline`, it takes all its `steps`."""
    trace: Trace = {}
    rng, other_rng, quickest = np.random.default_rng(0), np.random.default_rng(1), math.inf
    with own_globals(0):
        first.reset(0)
        generators = [] if second is None else generators_of(first.env)
        for number in range(1, steps + 1):
            if second is not None:
                with undone(generators), own_globals():
                    if number == 2 and second.mode is AutoresetMode.DISABLED:
                        second.obs = second.reset_some(np.ones(second.num_envs, bool), second.obs)
                    second.step(second.random_actions(other_rng))
            began = time.monotonic()
            step = first.step(first.random_actions(rng))
            quickest = min(quickest, time.monotonic() - began)
            ended = step.terminated | step.truncated
            fields = {**step.next_obs, "reward": step.reward, "end of episode": ended}
            trace |= {(name, number): values for name, values in fields.items()}
            least = _STEPS_IF_SLOW if quickest > _SLOW_SECONDS else _STEPS
            if deadline is not None and number >= least and time.monotonic() > deadline:
                break
    return trace
