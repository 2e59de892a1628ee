"""Finds out whether a simulator's episodes follow their seeds, as a paired comparison assumes."""

from contextlib import closing
from enum import Enum, auto

import numpy as np

from replayflow.pipeline.envs.probe.trace import Trace, last_step, play
from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.roles.evaluate.playing import Player
from replayflow.pipeline.runs.record import Record

_INSTANCES, _STEPS, _SECONDS = 2, 1000, 0.1
_OTHER_SEED = 1000


class Seeding(Enum):
    """What a simulator does with a seed, as far as a short trace of random actions shows."""

    OBEYED = auto()
    """The seed decides the episode."""
    NEEDLESS = auto()
    """Every seed gives the same episode."""
    IGNORED = auto()
    """One seed gives different episodes."""


def seeding_of(record: Record) -> Seeding:
    """Plays the same actions more than once in the environment of `record`'s evaluations."""
    with own_globals(0), closing(Player(record, _INSTANCES)) as player:
        first = play(player.instances(), _STEPS, _SECONDS)
        steps = last_step(first)
        if not _are_equal(first, play(player.instances(), steps)):
            return Seeding.IGNORED
        other = play(player.instances(), steps, seed=_OTHER_SEED)
    return Seeding.NEEDLESS if _are_equal(first, other) else Seeding.OBEYED


def _are_equal(one: Trace, other: Trace) -> bool:
    return all(np.array_equal(values, other[key]) for key, values in one.items())
