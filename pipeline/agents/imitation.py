"""Terms that hold a policy near recorded actions, where values of other actions are guesses."""

import torch
from torch import Tensor

from replayflow.pipeline.agents.agent import JointObservation, Observation
from replayflow.pipeline.agents.losses import weighted_mean

CLONING = 0.4
"""1 / alpha of TD3+BC."""
CONSERVATISM = 8.0
"""The alpha of CQL."""
TEMPERATURE = 0.6
"""In the agent's unit of reward. A choice that the data lacks ends up a few of these below the
recorded one. A much wider gap would dwarf the true advantages, and inflate the recorded values."""


def cloning_loss(
    amounts: Tensor, recorded: Tensor, targets: Tensor, imitation: Tensor | None
) -> dict[str, Tensor]:
    """The squared distance from the recorded amounts (Fujimoto and Gu 2021), by its metric's name.

    It grows with the size of the TD `targets`, so no unit of reward changes the balance. The paper
    takes the values of the policy's own actions, but where rewards are costs, overestimating those
    would loosen the hold.
    """
    if imitation is None:
        return {}
    distances = (amounts - recorded[:, : amounts.shape[1]]).square().mean(dim=1)
    size = targets.detach().abs().mean()
    return {"cloning_loss": CLONING * size * weighted_mean(distances, imitation)}


def conservative_losses(values: Tensor, obs: Observation, picks: Tensor) -> Tensor:
    """How far a soft maximum of the legal choices' `values` is above the recorded pick's (Kumar et
    al. 2020), summed over the action's discrete elements."""
    scores = values if obs.legal is None else values.masked_fill(~obs.legal, -torch.inf)
    if isinstance(obs, JointObservation):
        is_padding = obs.slots == obs.slots[:, :1]
        is_padding[:, 0] = False
        by_element = scores[:, obs.slots].masked_fill(is_padding, -torch.inf)
    else:
        by_element = scores[:, None]
    recorded = values.gather(1, picks.long().reshape(len(values), -1))
    gaps = (by_element - recorded[:, :, None]) / TEMPERATURE
    return CONSERVATISM * TEMPERATURE * gaps.logsumexp(dim=2).sum(dim=1)
