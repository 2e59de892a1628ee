"""The arithmetic of value learning, as pure functions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def td_targets(reward: Tensor, discount: Tensor, next_values: Tensor) -> Tensor:
    """`reward + discount * next_values`, through which no gradient flows. All are (batch,)."""
    if not reward.shape == discount.shape == next_values.shape:
        shapes = [tuple(x.shape) for x in (reward, discount, next_values)]
        raise ValueError(f"Expected one value for each sample; got the shapes {shapes}.")
    return torch.addcmul(reward, discount, next_values.detach())


def huber(errors: Tensor, width: float) -> Tensor:
    """The Huber loss of each error: half its square within `width`, and linear beyond.

    That bounds the gradient of a large error (Mnih et al. 2015).
    """
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=width)


def pessimistic_value(first: Any, second: Any, pessimism: float) -> Any:
    """Combines two estimates: their mean at a `pessimism` of 0, and their minimum at 1.

    It follows Moskovitz et al. 2021, and takes numpy arrays or torch tensors.
    """
    return (first + second - pessimism * abs(first - second)) / 2


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """The mean of each sample's loss times its importance weight (Schaul et al. 2016, 3.4).

    `losses` is (batch,) or (critics, batch), and `weights` is (batch,).
    """
    if weights.ndim != 1 or losses.shape[-1:] != weights.shape:
        raise ValueError(
            f"Expected a weight for each loss; got {tuple(weights.shape)}, {tuple(losses.shape)}."
        )
    return (losses * weights).mean()
