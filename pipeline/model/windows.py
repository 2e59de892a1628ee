"""The n-step transitions inside a batch of sequences, and a sequence's priority."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_WEIGHT_OF_THE_LARGEST = 0.9


class Windows(NamedTuple):
    """One for each step that is neither burn-in nor padding, row by row."""

    row: NDArray[np.intp]
    first: NDArray[np.intp]
    last: NDArray[np.intp]
    """The observation that it bootstraps from. It is never beyond its row's end."""
    reward: NDArray[np.float32]
    discount: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Mapping[str, NDArray[Any]], gamma: float, n_step: int) -> "Windows":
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
        """Mostly the largest of a row's errors, since a mean would wash a rare one out."""
        _, starts, counts = np.unique(self.row, return_index=True, return_counts=True)
        largest, mean = (
            np.maximum.reduceat(errors, starts),
            np.add.reduceat(errors, starts) / counts,
        )
        return np.asarray(mean + _WEIGHT_OF_THE_LARGEST * (largest - mean), np.float32)
