"""The fused twins of the loss terms in `agents/imitation.py`.

Each returns the mean of its losses times `weights`, and the gradient of that mean with respect to
its first argument.
"""

import numpy as np

from replayflow.pipeline.agents import imitation
from replayflow.pipeline.agents.fused.agent import Legal
from replayflow.pipeline.agents.fused.layers import Floats, Integers


def cloning_loss(
    continuous: Floats, recorded: Floats, targets: Floats, weights: Floats
) -> tuple[float, Floats]:
    """The behaviour cloning loss of `continuous` actions, which are (elements, batch)."""
    scale = imitation.CLONING * float(np.abs(targets).sum()) / (len(targets) * continuous.size)
    gaps = continuous - recorded
    gradient = 2 * scale * weights * gaps
    return float(np.vdot(gradient, gaps)) / 2, gradient


def conservative_loss(
    values: Floats, legal: Legal, indices: Integers, choices: Integers, weights: Floats
) -> tuple[float, Floats]:
    """The conservative loss of `values`, which are (choices, batch).

    They may as well be advantages, since what an element's values have in common cancels.
    """
    samples, temperature = np.arange(len(weights)), imitation.TEMPERATURE
    # The scores are turned into the gradient in place, one discrete element at a time.
    scores = (values if legal is None else np.where(legal, values, -np.inf)) / temperature
    loss, first, shares = 0.0, 0, imitation.CONSERVATISM * weights / len(weights)
    for size, own_indices in zip(choices, indices, strict=True):
        own, first = scores[first : first + size], first + size
        own -= own.max(axis=0)
        recorded = scores[own_indices, samples]
        totals = np.exp(own, out=own).sum(axis=0)
        loss += temperature * float(shares @ (np.log(totals) - recorded))
        own *= shares / totals
        scores[own_indices, samples] -= shares
    return loss, scores
