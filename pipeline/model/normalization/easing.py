"""Lets a scale grow at once, but shrink only as fast as the networks learn.

A good policy's rows vary far less than the failures from which it learned. If the scales followed
them at once, as into an emptied replay, each update would do more harm to all that they lack.
"""

import math
from typing import Any

import numpy as np

MOST_FALL = 300
"""A scale that falls by more than this factor is taken to be of other units."""
_RATE = 0.5


def eased(old: Any, wanted: Any, learning: float) -> Any:
    """The scale that follows `old`, after updates whose rates sum to `learning`."""
    least = np.where(wanted * MOST_FALL > old, old * math.exp(-_RATE * learning), 0)
    return np.maximum(wanted, least)
