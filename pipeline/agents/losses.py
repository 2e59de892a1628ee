"""The arithmetic of value learning, as pure functions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def td_errors(values: Tensor, reward: Tensor, discount: Tensor, next_values: Tensor) -> Tensor:
    """Target less estimate. `values` is (batch,), or (critics, batch)."""
    if not values.shape[-1:] == reward.shape == discount.shape == next_values.shape:
        shapes = [tuple(x.shape) for x in (values, reward, discount, next_values)]
        raise ValueError(f"Expected one value for each sample; got the shapes {shapes}.")
    return torch.addcmul(reward, discount, next_values.detach()) - values


def huber(errors: Tensor, width: float) -> Tensor:
    """Squared within `width` and linear beyond, which bounds a gradient (Mnih et al. 2015)."""
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=width)


def pessimistic_value(first: Any, second: Any, pessimism: float) -> Any:
    """Two estimates' mean at 0, and their minimum at 1 (Moskovitz et al. 2021). numpy or torch."""
    return (first + second - pessimism * abs(first - second)) / 2


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Each sample's loss times its importance weight (Schaul et al. 2016, section 3.4)."""
    if weights.ndim != 1 or losses.shape[-1:] != weights.shape:
        raise ValueError(
            f"Expected a weight for each loss; got {tuple(weights.shape)}, {tuple(losses.shape)}."
        )
    return (losses * weights).mean()
