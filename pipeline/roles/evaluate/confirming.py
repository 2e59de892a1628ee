"""Tests whether a policy clears a bar, and plays more episodes for as long as that is in doubt.

A bar may be a target, a limit, or another policy's return. An episode's margin is by how much it
has cleared a bar, which is negative if it has fallen short. `play(count)` returns the margins of
`count` further episodes, or of fewer if time has run out.
"""

from collections.abc import Callable

import numpy as np

from replayflow.pipeline.progress.intervals import mean_bounds
from replayflow.pipeline.progress.scores import Floats

Play = Callable[[int], Floats]


def is_beyond_doubt(play: Play, count: int) -> bool:
    """Whether the interval of the mean margin comes to lie at or above 0.

    It begins with `count` episodes, and doubles them up to three times while the interval holds 0.
    """
    margins = np.zeros(0)
    for wanted in (count, count, 2 * count, 4 * count):
        margins = np.append(margins, latest := play(wanted))
        low, high = mean_bounds(margins)
        if low >= 0 or high < 0 or len(latest) < wanted:
            break
    return low >= 0


def reaches(earlier: Floats, play: Play) -> bool:
    """Whether some weights clear all bars, given the `earlier` margins of an evaluation.

    Margins are (bars, episodes). Unless the earlier ones rule it out, as many fresh episodes are
    played, and are doubled up to twice. Their mean must stay at or above 0. It is enough that the
    interval of all episodes together does too. If that is still in doubt at the end, the inner half
    of the fresh episodes' interval must.

    To ask for the whole interval there would double the time of a run whose learning levels off
    near its target.
    """
    count, fresh = earlier.shape[1], earlier[:, :0]
    if not all((row[0] if count == 1 else mean_bounds(row)[1]) >= 0 for row in earlier):
        return False
    for wanted in (count, count, 2 * count):
        fresh = np.hstack([fresh, latest := play(wanted)])
        if latest.shape[1] < wanted or not (fresh.mean(axis=1) >= 0).all():
            return False
        if all(mean_bounds(row)[0] >= 0 for row in np.hstack([earlier, fresh])):
            return True
    return all(row.mean() + mean_bounds(row)[0] >= 0 for row in fresh)
