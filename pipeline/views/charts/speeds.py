"""Works a run's speeds out from the counts in its events."""

import numpy as np
from numpy.typing import NDArray

_LEAST_SECONDS = 1.0
_LEAST_RISES = 4
_STALL_FACTOR = 3


def speeds(
    times: NDArray[np.float64], counts: NDArray[np.float64], is_last: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """The rate at which `counts` rise at each event, or NaN where that is not known.

    A slow simulator's steps arrive in blocks, with many events between them. So a rate is taken
    from one rise of the count to another, over at least a second and a few rises. `is_last` marks
    the events after which the run was not at work, and no rate spans one of those.
    """
    rates = np.full(len(times), np.nan)
    breaks = np.flatnonzero(is_last[:-1] | (np.diff(counts) < 0)) + 1
    for own in np.split(np.arange(len(times)), breaks):
        rates[own] = _rates(times[own], counts[own], is_last[own[-1:]].all())
    return rates


def _rates(
    times: NDArray[np.float64], counts: NDArray[np.float64], has_ended: np.bool_
) -> NDArray[np.float64]:
    rates, rises = np.full(len(times), np.nan), np.flatnonzero(np.diff(counts) > 0) + 1
    if len(rises) < 2:
        return rates
    at, reached = times[rises], counts[rises]
    a_second_before = np.searchsorted(at, at - _LEAST_SECONDS, "right") - 1
    first = np.minimum(a_second_before, np.arange(len(rises)) - _LEAST_RISES).clip(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        of_rises = (reached - reached[first]) / (at - at[first])
    # Each event gets the rate of the rise that it leads up to.
    inside = np.arange(rises[0] + 1, rises[-1] + 1)
    rates[inside] = of_rises[np.searchsorted(rises, inside)]
    if not has_ended:
        usual_seconds = max(np.diff(at)[-_LEAST_RISES:].max(), _LEAST_SECONDS)
        rates[times > at[-1] + _STALL_FACTOR * usual_seconds] = 0
    return np.where(np.isfinite(rates), rates, np.nan)
