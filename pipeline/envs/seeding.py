"""Derives independent random streams from one seed."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    NETWORK = 0
    COLLECTOR = 1
    LEARNER = 2
    EVALUATOR = 3
    EVALUATE = 4


def derive_seed(seed: int, stream: Stream, *numbers: int) -> int:
    """A hash, since with `seed + index` the second collector of run 1 is the first of run 2.

    It has 30 bits, so that it fits every simulator's integer after Gymnasium adds an instance's
    index to it.
    """
    return int(np.random.SeedSequence(seed, spawn_key=(stream, *numbers)).generate_state(1)[0] >> 2)
