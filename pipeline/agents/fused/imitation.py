"""The fused twins of the terms in `replayflow.pipeline.agents.imitation`.

Each returns the mean of its losses times `weights`, and that mean's slopes.
"""

import numpy as np

from replayflow.pipeline.agents import imitation
from replayflow.pipeline.agents.fused.agent import Legal
from replayflow.pipeline.agents.fused.kernels import Floats, Integers


def cloning(
    amounts: Floats, recorded: Floats, targets: Floats, weights: Floats
) -> tuple[float, Floats]:
    scale = imitation.CLONING * float(np.abs(targets).sum()) / (len(targets) * amounts.size)
    gaps = amounts - recorded
    slopes = 2 * scale * weights * gaps
    return float(np.vdot(slopes, gaps)) / 2, slopes


def conservative(
    values: Floats, legal: Legal, picks: Integers, choices: Integers, weights: Floats
) -> tuple[float, Floats]:
    """What all of an element's values have in common cancels, so they may be advantages."""
    samples, temperature = np.arange(len(weights)), imitation.TEMPERATURE
    slopes = (values if legal is None else np.where(legal, values, -np.inf)) / temperature
    loss, first, shares = 0.0, 0, imitation.CONSERVATISM * weights / len(weights)
    for size, own_picks in zip(choices, picks, strict=True):
        own, first = slopes[first : first + size], first + size
        own -= own.max(axis=0)
        recorded = slopes[own_picks, samples]
        totals = np.exp(own, out=own).sum(axis=0)
        loss += temperature * float(shares @ (np.log(totals) - recorded))
        own *= shares / totals
        slopes[own_picks, samples] -= shares
    return loss, slopes
