"""The arithmetic of prioritized replay (Schaul et al. 2016, sections 3.3 and 3.4)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.errors import InputError

# Above 0, so that every row can be drawn and 0 can mark an evicted one. Far enough inside
# float32 that no sum of masses overflows.
SMALLEST_MASS = np.float32(1e-30)
LARGEST_MASS = np.float32(1e30)


def to_masses(priorities: ArrayLike, alpha: float, count: int) -> NDArray[np.float32]:
    """priority^alpha for `count` rows. One priority stands for all."""
    try:
        given = np.asarray(priorities)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"priorities: expected an array of numbers ({error})") from None
    if given.dtype.kind not in "biuf":
        raise InputError(f"priorities: expected real numbers, got dtype {given.dtype}.")
    if given.shape not in ((), (count,), (count, 1)):
        raise InputError(f"priorities: expected shape ({count},), one a row; got {given.shape}.")
    values = given.astype(np.float64).reshape(-1)
    if values.size and not (values.min() >= 0 and values.max() < np.inf):
        row = int(np.argmin(np.isfinite(values) & (values >= 0)))
        raise InputError(f"priorities: row {row} is {values[row]}; expected finite and 0 or more.")
    masses = np.minimum(np.maximum(values**alpha, SMALLEST_MASS), LARGEST_MASS).astype("<f4")
    return masses if given.ndim else masses.repeat(count)


def to_priorities(masses: NDArray[np.float32], alpha: float) -> NDArray[np.float64]:
    """Undoes `to_masses`. At alpha 0 priorities are not kept, and all read 1 until retired."""
    priorities = masses.astype(np.float64) ** (1 / alpha) if alpha else 1.0
    return np.where(masses <= SMALLEST_MASS, 0.0, priorities)


def bounded(priorities: NDArray[np.float32], typical: float) -> NDArray[np.float32]:
    """Holds a run's priorities between a tenth of the `typical` one and a thousand times it.

    So a row whose error happens to be 0 is drawn again, no one row fills the batches, and the
    importance weights stay within bounds, all in whatever unit the rewards have.
    """
    return priorities.clip(typical / 10, typical * 1000)


def typical_priority(priorities: NDArray[Any]) -> float:
    """The lower median of those above 0, or 0 if there are none."""
    positive = priorities[priorities > 0]
    middle = (len(positive) - 1) // 2
    return float(np.partition(positive, middle)[middle]) if len(positive) else 0.0


def importance_weights(masses: NDArray[np.float32], beta: float) -> NDArray[np.float32]:
    """(mass / the batch's smallest mass)^-beta, so that the largest weight is 1.

    The last axis is a batch's.
    """
    if not (isinstance(beta, int | float | np.number) and 0 <= float(beta) <= 1):
        raise InputError(f"beta must be from 0 to 1; got {beta!r}.")
    return np.asarray(
        (masses.min(-1, keepdims=True).astype(np.float64) / masses) ** beta, np.float32
    )


def annealed_beta(beta: float, anneal_step: int, batches: int) -> float:
    """Rises in a line from `beta` to 1 over `anneal_step` batches. 0 keeps it fixed."""
    return min(1.0, beta + (1 - beta) * batches / anneal_step) if anneal_step else beta
