"""The arithmetic of prioritized replay (Schaul et al. 2016, sections 3.3 and 3.4)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayflow.pipeline.errors import InputError

# Masses are clamped to this range. It starts above 0, so that every row can be drawn and 0 can mark
# an evicted one. It lies far enough inside float32 that no sum of masses overflows.
SMALLEST_MASS = np.float32(1e-30)
LARGEST_MASS = np.float32(1e30)


def to_masses(priorities: ArrayLike, alpha: float, count: int) -> NDArray[np.float32]:
    """Checks `priorities`, and returns the masses of `count` rows: priority^alpha, clamped.

    A single priority stands for all the rows.
    """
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
    """The priorities that `masses` stand for, which is the inverse of `to_masses`.

    At an alpha of 0 the masses keep no priorities, so a row reads as 1, or as 0 once it is retired.
    """
    priorities = masses.astype(np.float64) ** (1 / alpha) if alpha else 1.0
    return np.where(masses <= SMALLEST_MASS, 0.0, priorities)


def bounded(priorities: NDArray[np.float32], typical: float) -> NDArray[np.float32]:
    """Clips a run's priorities to between a tenth of the `typical` one and a thousand times it.

    So a row whose error happens to be 0 is still drawn again, no single row fills the batches, and
    the importance weights stay within bounds. Since the bounds are relative, this holds whatever
    the unit of the rewards.
    """
    return priorities.clip(typical / 10, typical * 1000)


def typical_priority(priorities: NDArray[Any]) -> float:
    """The lower median of the priorities that are above 0, or 0 if there are none."""
    positive = priorities[priorities > 0]
    middle = (len(positive) - 1) // 2
    return float(np.partition(positive, middle)[middle]) if len(positive) else 0.0


def importance_weights(masses: NDArray[np.float32], beta: float) -> NDArray[np.float32]:
    """The importance-sampling weights (mass / the batch's smallest mass)^-beta.

    The last axis of `masses` runs over the rows of a batch. Each batch's largest weight is 1.
    """
    if not (isinstance(beta, int | float | np.number) and 0 <= float(beta) <= 1):
        raise InputError(f"beta must be from 0 to 1; got {beta!r}.")
    return np.asarray(
        (masses.min(-1, keepdims=True).astype(np.float64) / masses) ** beta, np.float32
    )


def annealed_beta(beta: float, anneal_step: int, batches: int) -> float:
    """The beta after `batches` batches, as it rises linearly from `beta` to 1.

    It reaches 1 after `anneal_step` batches. With an `anneal_step` of 0 it stays at `beta`.
    """
    return min(1.0, beta + (1 - beta) * batches / anneal_step) if anneal_step else beta
