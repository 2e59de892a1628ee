"""The n-step transitions inside a batch of sequences, and a sequence's priority."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_WEIGHT_OF_THE_LARGEST = 0.9


class Windows(NamedTuple):
    """The transitions of some sequences, row by row: one from each step but burn-in and padding."""

    row: NDArray[np.intp]
    """The sequence that each transition is in."""
    first: NDArray[np.intp]
    """The place of the observation that it begins with."""
    last: NDArray[np.intp]
    """The place of the observation that it bootstraps from, which is never beyond the row's end."""
    reward: NDArray[np.float32]
    discount: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Mapping[str, NDArray[Any]], gamma: float, n_step: int) -> "Windows":
        """Finds the transitions in `rows`, and sums their discounted rewards."""
        rewards, length = rows["reward"], rows["length"]
        steps = np.arange(rewards.shape[1])
        row, first = ((steps >= rows["burn_in"][:, None]) & (steps < length[:, None])).nonzero()
        last = np.minimum(first + n_step, length[row])
        offsets = steps[:n_step]
        places = first[:, None] + offsets
        counted = rewards[row[:, None], places.clip(max=steps[-1])] * (places < last[:, None])
        goes_on = ~rows["terminated"][row] | (last < length[row])
        returns, discount = counted @ gamma**offsets, goes_on * gamma ** (last - first)
        return cls(row, first, last, returns.astype(np.float32), discount.astype(np.float32))

    def by_row(self, errors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each sequence's priority, given its transitions' `errors`: `0.9 * max + 0.1 * mean`.

        The mean alone would wash out a rare large error.
        """
        _, starts, counts = np.unique(self.row, return_index=True, return_counts=True)
        largest, mean = (
            np.maximum.reduceat(errors, starts),
            np.add.reduceat(errors, starts) / counts,
        )
        return np.asarray(mean + _WEIGHT_OF_THE_LARGEST * (largest - mean), np.float32)
