"""Compares an instance that plays alone with the same instance while a second one plays too.

If they differ, the instances share state, such as a class attribute or a library's one world, and
a collector would store rows in which several episodes are mixed. Sharing a random generator is no
fault, so whatever the second instance draws is taken back.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.typing import NDArray

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.copies import Copies
from replayflow.pipeline.envs.generators import generators_of, undone
from replayflow.pipeline.envs.layers import layers
from replayflow.pipeline.envs.make.scalar import ScalarEnv
from replayflow.pipeline.envs.probe.trace import (
    Difference,
    Effort,
    Key,
    Trace,
    last_step,
    play,
    remaining,
)
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.errors import InputError

_PLAYS = 20
"""A coin that no seed governs follows the condition in all of these once in a million times."""


def shared_state(first: Stepper, second: Stepper, effort: Effort) -> str | None:
    """Says how stepping `second` changes what `first` shows, or returns None if it does not.

    An element counts if its value, or its change in a step, is the same whenever `first` plays
    alone, and another whenever `second` plays beside it.
    """
    alone = beside = play(first, effort.steps, effort.seconds)
    suspects = {key: np.ones((2, *values.shape), bool) for key, values in alone.items()}
    # Twice as many elements need one play more to keep the odds of a false finding.
    plays = _PLAYS + sum(marks.size for marks in suspects.values()).bit_length()
    for turn in range(2, 2 + plays):
        # This is the Thue-Morse order. It has no period that a cycle of scenarios could match.
        is_alone = turn.bit_count() % 2 == 0
        if is_alone:
            trace = play(first, last_step(suspects))
        else:
            trace = beside = _play_beside(first, second, last_step(suspects))
        for key, marks in suspects.items():
            marks &= _agreement(alone, trace, key) == is_alone
        if not (suspects := remaining(suspects)):
            return None
    found = Difference.first({key: m[0] | m[1] for key, m in suspects.items()}, alone, beside)
    return (
        f"stepping one changes another's {found.place}, which is {found.one!s} alone and "
        f"{found.other!s} beside it"
    )


def check_vector_members(env: Any, settings: EnvSettings, effort: Effort) -> None:
    """Refuses a `SyncVectorEnv` whose instances share state, since no setting can part those."""
    for layer in layers(env):
        if isinstance(layer, SyncVectorEnv) and layer.num_envs > 1:
            finding = None
            with suppress(InputError):  # A vector wrapper may be what makes their spaces usable.
                first, second = (
                    Stepper(Copies([ScalarEnv(member, False)], settings.aux_keys), settings, seed)
                    for seed, member in enumerate(layer.envs[:2])
                )
                finding = shared_state(first, second, effort)
            if finding is not None:
                raise InputError(
                    f"The instances in the SyncVectorEnv share state: {finding}. Return one "
                    "instance and set env.exclusive=process. If they are meant to, set "
                    "env.check=false."
                )


def _play_beside(first: Stepper, second: Stepper, steps: int) -> Trace:
    """The trace of `first`, with a step of `second` before each of its own, and one reset."""
    rng, generators = np.random.default_rng(1), list[Any]()

    def interfere(number: int) -> None:
        if number == 1:  # The reset of `first` may have made new generators.
            generators.extend(generators_of(first.env))
        with undone(generators), own_globals():
            if number == 2 and second.mode is AutoresetMode.DISABLED:
                second.obs = second.reset_some(np.ones(second.num_envs, bool), second.obs)
            second.step(second.random_actions(rng))

    return play(first, steps, before_step=interfere)


def _agreement(one: Trace, other: Trace, key: Key) -> NDArray[np.bool_]:
    """Whether two traces agree on each element of a field, and on its change since the step
    before, with shape (2, *field's shape).

    A shared clock that no reset zeroes repeats only in its changes, and only up to rounding.
    """
    name, step = key
    before = (name, step - 1) if step > 1 else key
    values = np.stack([one[key], one[before], other[key], other[before]])
    is_float = values.dtype.kind == "f"
    rounding = 2 * np.finfo(values.dtype).eps * np.abs(values).max(axis=0) if is_float else 0
    changes = np.subtract(values[::2], values[1::2], dtype=np.result_type(values, np.float32))
    return np.stack([values[0] == values[2], np.abs(changes[0] - changes[1]) <= rounding])
