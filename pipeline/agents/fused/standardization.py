"""The fused twin of `Standardize`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.agents.fused.batches import clipped
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, WideMatrix


class FusedStandardize(NamedTuple):
    """Views of one part's statistics, with its constants."""

    mean: NDArray[Any]
    deviation: Vector
    std: float
    clip_deviations: float

    def scores(self, values: WideMatrix) -> Matrix:
        """Centres, scales and clips `values`, which have a row for each sample."""
        scores = np.empty(values.shape, np.float32)
        for i in range(len(values)):
            for element, deviation in enumerate(self.deviation):
                score = np.float32(values[i, element] - self.mean[element]) / deviation
                scores[i, element] = (
                    self.std * clipped(score, self.clip_deviations) if deviation else 0
                )
        return scores
