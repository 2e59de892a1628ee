"""Lets a scale grow at once, but shrink only as fast as the networks learn.

A good policy's rows vary far less than the failures from which it learned. If the scales followed
those rows at once, as they could in an emptied replay, every update would become larger in effect,
and would undo more of what the networks know about the states that the rows lack.
"""

import math
from typing import Any

import numpy as np

MOST_FALL = 300
"""If a scale falls by more than this factor, the units are taken to have changed."""
_RATE = 0.5


def eased(old: Any, wanted: Any, lr_sum: float) -> Any:
    """The scale that follows `old` on its way to `wanted`, as a number or an array.

    After updates whose learning rates sum to `lr_sum`, it is at least `old * exp(-lr_sum / 2)`,
    unless the units have changed.
    """
    least = np.where(wanted * MOST_FALL > old, old * math.exp(-_RATE * lr_sum), 0)
    return np.maximum(wanted, least)
