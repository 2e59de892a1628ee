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

_STAGES = (1, 1, 2)
"""The fresh episodes that `reaches` may play, in units of an evaluation's."""
MOST_FRESH_EVALUATIONS = sum(_STAGES)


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

    Margins are (bars, episodes). A run's common episodes may be unlucky ones, so it is enough that
    their intervals do not rule it out. Then as many fresh episodes are played, whose means must be
    at 0 or above. They are doubled, up to twice, until the intervals of all episodes together are
    clear. At the end their means decide, since to insist on the intervals would double the time of
    a run whose learning levels off near its target.
    """
    count, fresh = earlier.shape[1], earlier[:, :0]
    if not all((mean_bounds(row)[1] if count > 1 else row[0]) >= 0 for row in earlier):
        return False
    for wanted in (stage * count for stage in _STAGES):
        fresh = np.hstack([fresh, latest := play(wanted)])
        if latest.shape[1] < wanted or not (fresh.mean(axis=1) >= 0).all():
            return False
        if all(mean_bounds(row)[0] >= 0 for row in np.hstack([earlier, fresh])):
            return True
    return bool((np.hstack([earlier, fresh]).mean(axis=1) >= 0).all())
