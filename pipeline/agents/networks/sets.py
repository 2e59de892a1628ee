"""The networks over a set, whose results do not depend on the order of its members.

A batch of sets is a tensor of shape (batch, slots, width), laid out as `SetPart` says.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from replayflow.pipeline.agents.networks.layers import mlp
from replayflow.pipeline.agents.transitions import Observation
from replayflow.pipeline.spaces.sets import MEMBER_FEATURES, SetPart


class SetEncoder(nn.Module):
    """Puts each member through one small network, and pools the results (Zaheer et al. 2017).

    That network also sees the `context`, which is the rest of the observation. The features are the
    mean and the maximum over the members, and log(1 + their number). Unlike a sum, these stay near
    their usual size in a set that is larger than any in training. An empty set gives 0 throughout.
    """

    def __init__(self, part: SetPart, context_width: int) -> None:
        super().__init__()
        # It is no `Mlp`, since those are the networks that give actions and values.
        self.layers = nn.Sequential(
            *mlp(part.width + context_width, [MEMBER_FEATURES], MEMBER_FEATURES)
        )

    def forward(self, sets: Tensor, context: Tensor) -> Tensor:
        sets = _without_spare_slots(sets)
        flags = sets[..., :1]
        members, count = self.layers(_beside(sets, context)).relu() * flags, flags.sum(dim=1)
        mean = members.sum(dim=1) / count.clamp(min=1)
        return torch.cat([mean, members.amax(dim=1), torch.log(1 + count)], dim=1)


class MemberValues(nn.Module):
    """Values the picking of each member of a set, by one network that they all share.

    It maps an `Observation` to a value head's outputs, as (batch, slots, size). The network sees a
    member's own numbers beside the `encoder`'s features. With `dueling`, it gives an advantage and
    a part of the state's value, both of which are averaged over the members. In an empty set, the
    first slot stands in for a member.
    """

    def __init__(
        self,
        part: SetPart,
        encoder: nn.Module,
        features: int,
        hidden: Sequence[int],
        size: int,
        dueling: bool,
    ) -> None:
        super().__init__()
        self._name, self._is_dueling = part.name, dueling
        self.encoder = encoder
        self.layers = mlp(part.width + features, hidden, size * (1 + dueling))

    def forward(self, obs: Observation) -> Tensor:
        sets = _without_spare_slots(padded := obs.parts[self._name])
        outputs: Tensor = self.layers(_beside(sets, self.encoder(obs)))
        if self._is_dueling:
            flags = sets[..., :1]
            is_empty = 1 - flags.amax(dim=1, keepdim=True)
            flags = torch.cat([flags[:, :1] + is_empty, flags[:, 1:]], dim=1)
            values, advantages = outputs.chunk(2, dim=2)
            shares = flags / flags.sum(dim=1, keepdim=True)
            outputs = advantages + (shares * (values - advantages)).sum(dim=1, keepdim=True)
        return functional.pad(outputs, (0, 0, 0, padded.shape[1] - sets.shape[1]))


def _beside(sets: Tensor, features: Tensor) -> Tensor:
    """Each slot with its instance's `features` after it."""
    return torch.cat([sets, features[:, None].expand(-1, sets.shape[1], -1)], dim=2)


def _without_spare_slots(sets: Tensor) -> Tensor:
    """Leaves out the last slots, as far as no set of the batch uses them. An export keeps all."""
    if torch.compiler.is_exporting():
        return sets
    used = sets[..., 0].any(dim=0).nonzero()
    return sets[:, : int(used[-1]) + 1 if len(used) else 1]
