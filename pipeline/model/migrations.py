"""Brings the weights that an earlier release stored into today's form."""

import re

import torch
from torch import Tensor


def upgraded_weights(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights in today's form that act as `stored` did.

    Format 5 added the rewards' offset and peak, and the stretch of each standardized part, whose
    deviation took the place of its variance. It dropped the sums from which the unit of reward used
    to be worked out.
    """
    weights = {"reward_unit.offset": torch.tensor(0.0)} | stored
    for name, values in stored.items():
        if re.fullmatch(r"preprocess\.steps\.\d+\.variance", name):
            weights[name.replace("variance", "deviation")] = weights.pop(name).sqrt()
            weights[name.replace("variance", "stretch")] = torch.ones(values.numel())
    if (largest := weights.pop("reward_unit.largest", None)) is not None:
        del weights["reward_unit.means"], weights["reward_unit.count"]
        weights["reward_unit.settled"] = largest > 0
        weights["reward_unit.peak"] = largest / weights["reward_unit.size"]
    return weights
