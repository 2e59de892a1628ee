"""The loss terms that hold a policy near recorded actions.

Without new rows, the values of actions that the data lacks are only guesses, and a policy that
followed them would chase their errors.
"""

import torch
from torch import Tensor

from replayflow.pipeline.agents.losses import weighted_mean
from replayflow.pipeline.agents.transitions import Observation

CLONING = 0.4
"""The weight of behaviour cloning, which is 1 / alpha in TD3+BC."""
CONSERVATISM = 8.0
"""The weight of the conservative loss, which is alpha in CQL."""
TEMPERATURE = 0.6
"""The temperature of the conservative loss's soft maximum, in the agent's unit of reward.

The value of a choice that the data lacks ends up a few of these below the recorded choice's. A much
wider gap would dwarf the true advantages, and inflate the recorded values.
"""


def cloning_loss(
    continuous: Tensor, recorded: Tensor, targets: Tensor, imitation: Tensor | None
) -> dict[str, Tensor]:
    """The behaviour cloning loss of TD3+BC (Fujimoto and Gu 2021), by its metric's name.

    It is the squared distance of the policy's `continuous` actions from the `recorded` ones, times
    the mean size of the TD `targets`, so that the unit of reward does not change the balance. The
    paper scales by the values of the policy's own actions instead. Where rewards are costs, though,
    overestimating those values would weaken the term.

    `continuous` is (batch, elements), and `recorded` may have action indices after those.
    `imitation` has each sample's weight. Without it, there is no loss.
    """
    if imitation is None:
        return {}
    distances = (continuous - recorded[:, : continuous.shape[1]]).square().mean(dim=1)
    size = targets.detach().abs().mean()
    return {"cloning_loss": CLONING * size * weighted_mean(distances, imitation)}


def conservative_losses(values: Tensor, obs: Observation, indices: Tensor) -> Tensor:
    """The conservative loss of CQL (Kumar et al. 2020) for each sample.

    It is how far a soft maximum of the legal choices' values lies above the recorded choice's,
    summed over the action's discrete elements. `values` is (batch, choices), and `indices` has the
    recorded action indices.
    """
    scores, table = obs.masked(values), obs.index_table
    if table is None:
        by_element = scores[:, None]
    else:
        is_padding = table == table[:, :1]
        is_padding[:, 0] = False
        by_element = scores[:, table].masked_fill(is_padding, -torch.inf)
    recorded = values.gather(1, indices.long().reshape(len(values), -1))
    gaps = (by_element - recorded[:, :, None]) / TEMPERATURE
    return CONSERVATISM * TEMPERATURE * gaps.logsumexp(dim=2).sum(dim=1)
