"""The arrays of transitions that a twin is given, and the portion of them that one thread takes."""

from typing import NamedTuple

import numpy as np

from replayflow.pipeline.agents.fused.compiler import (
    Cube,
    Mask,
    Masks,
    Matrix,
    Vector,
    helper,
    with_compiled_methods,
)


class Portion(NamedTuple):
    """The twin of `Transitions`, for some of a batch's samples.

    Observations have all their parts, as (features, samples). Actions are (elements, samples).
    """

    obs: Matrix
    legal: Mask
    """Whether each choice is allowed, as (samples, choices). Without a mask it has no columns."""
    action: Matrix
    reward: Vector
    next_obs: Matrix
    next_legal: Mask
    discount: Vector
    share: float
    """One sample's share of a mean over the whole batch."""
    weights: Vector
    """Each sample's importance weight, times that share."""
    imitation: Vector
    """The same for the imitation loss. It is empty if there is none."""


@with_compiled_methods
class TransitionStack(NamedTuple):
    """Some batches of transitions. Each array is (batches, rows, ...), and is as in `Portion`."""

    obs: Cube
    legal: Masks
    action: Cube
    reward: Matrix
    next_obs: Cube
    next_legal: Masks
    discount: Matrix
    weights: Matrix
    imitation: Matrix

    def part(self, batch: int, rows: slice) -> Portion:
        """These `rows` of one batch."""
        share = 1 / self.reward.shape[1]
        return Portion(
            as_columns(self.obs[batch][rows]),
            self.legal[batch][rows],
            as_columns(self.action[batch][rows]),
            self.reward[batch][rows],
            as_columns(self.next_obs[batch][rows]),
            self.next_legal[batch][rows],
            self.discount[batch][rows],
            share,
            times(self.weights[batch][rows], share),
            times(self.imitation[batch][rows], share),
        )


@helper
def as_columns(rows: Matrix) -> Matrix:
    """A transposed copy of `rows`."""
    columns = np.empty((rows.shape[1], len(rows)), np.float32)
    for feature in range(len(columns)):
        for i in range(len(rows)):
            columns[feature, i] = rows[i, feature]
    return columns


@helper
def times(values: Vector, factor: float) -> Vector:
    """`values` times `factor`, in float32. Under numba, a plain product would be float64."""
    return values * np.float32(factor)


@helper
def copy_into(values: Vector, into: Vector) -> None:
    """Copies `values`. An assignment to a slice would take numba seconds to compile."""
    for i in range(len(values)):
        into[i] = values[i]


@helper
def clipped(value: float, limit: float) -> float:
    """`value` within [-limit, limit]. A NaN stays one."""
    return -limit if value < -limit else limit if value > limit else value
