"""The fused twins of the loss terms in `agents/imitation.py`.

Each returns a portion's part of the loss, and the gradient of that with respect to its first
argument.
"""

import math

import numpy as np

from replayflow.pipeline.agents.fused.batches import Portion
from replayflow.pipeline.agents.fused.compiler import Integers, Mask, Matrix, helper
from replayflow.pipeline.agents.imitation import CLONING, CONSERVATISM, TEMPERATURE


@helper
def cloning_loss(unbounded: Matrix, portion: Portion, target_size: float) -> tuple[float, Matrix]:
    """The behaviour cloning loss of the actions `tanh(unbounded)`. It is 0 without imitation.

    `target_size` is the mean size of the whole batch's TD targets.
    """
    loss, gradient = 0.0, np.zeros(unbounded.shape, np.float32)
    for element in range(len(unbounded)):
        for i in range(len(portion.imitation)):
            weight = CLONING * target_size * portion.imitation[i] / len(unbounded)
            action = math.tanh(unbounded[element, i])
            gap = action - portion.action[element, i]
            loss += weight * gap * gap
            gradient[element, i] = 2 * weight * gap * (1 - action * action)
    return loss, gradient


@helper
def conservative_loss(values: Matrix, portion: Portion, edges: Integers) -> tuple[float, Matrix]:
    """The conservative loss of `values`, which are (choices, samples).

    The choices of each discrete element lie between two of the `edges`.
    """
    loss, gradient = 0.0, np.zeros(values.shape, np.float32)
    for element in range(len(edges) - 1):
        choices = range(edges[element], edges[element + 1])
        for i in range(len(portion.imitation)):
            highest, total = -np.inf, 0.0
            for choice in choices:
                if is_legal(portion.legal, i, choice):
                    highest = max(highest, values[choice, i])
            for choice in choices:
                if is_legal(portion.legal, i, choice):
                    gradient[choice, i] = math.exp((values[choice, i] - highest) / TEMPERATURE)
                    total += gradient[choice, i]
            weight, recorded = CONSERVATISM * portion.imitation[i], int(portion.action[element, i])
            loss += weight * (highest + TEMPERATURE * math.log(total) - values[recorded, i])
            for choice in choices:
                gradient[choice, i] *= weight / total
            gradient[recorded, i] -= weight
    return loss, gradient


@helper
def is_legal(legal: Mask, sample: int, choice: int) -> bool:
    """Whether a sample may take `choice`. Without a mask, `legal` has no columns."""
    return not legal.shape[1] or bool(legal[sample, choice])
