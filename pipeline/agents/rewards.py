"""What the built-in agents count rewards in.

Adam moves a value by about as much in each update whatever its size, so large values would take
very many updates, and small ones would drown in its steps.
"""

import torch
from torch import Tensor, nn

_LARGEST_TYPICAL_REWARD = 5.0


class RewardUnit(nn.Module):
    """Fixed before the first update. It is never below 1, since small rewards may only be the costs
    on the way to a large one that has not been seen yet."""

    size: Tensor
    settled: Tensor

    def __init__(self, wanted: bool) -> None:
        super().__init__()
        self.register_buffer("size", torch.tensor(1.0))
        self.register_buffer("settled", torch.tensor(not wanted))

    def settle(self, rewards: Tensor) -> None:
        """`rewards` must not be drawn by priority, or rare large ones would pass for typical."""
        self.size.copy_((rewards.abs().median() / _LARGEST_TYPICAL_REWARD).clamp(min=1))
        self.settled.fill_(True)

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        """Is shown the rows that are about to be learned from."""


class RunningRewardUnit(RewardUnit):
    """A share of how large returns can be, after Lee et al. 2025. It is proportional to the
    rewards, so their own unit drops out.

    A return is taken to be the mean reward's size over the mean horizon, 1 / (1 - discount), or the
    largest reward if that is more. Neither depends on the values, so the unit cannot run away
    with them.
    """

    means: Tensor
    largest: Tensor
    count: Tensor

    def __init__(self, discrete: bool) -> None:
        super().__init__(wanted=False)
        # A greedy choice turns on small gaps between values, which Adam's steps would blur.
        self._units_in_a_return = 60.0 if discrete else 30.0
        self.register_buffer("means", torch.zeros(2))
        self.register_buffer("largest", torch.tensor(0.0))
        self.register_buffer("count", torch.tensor(0))

    def observe(self, rewards: Tensor, discounts: Tensor) -> None:
        sizes = rewards.abs()
        self.count += len(sizes)
        self.means.lerp_(torch.stack([sizes, 1 - discounts]).mean(dim=1), len(sizes) / self.count)
        torch.maximum(self.largest, sizes.max(), out=self.largest)
        reward, ending = self.means
        # Without a discount, no ending may have been seen yet.
        returns = torch.maximum(reward / ending.clamp(min=1e-3), self.largest)
        self.size.copy_(torch.where(returns > 0, returns / self._units_in_a_return, 1))
