"""Normalizes rewards for the built-in agents.

Adam moves a value by about the same distance in each update, whatever the value's size. Large
values would take very many updates to reach, and small ones would drown in its steps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from replayflow.pipeline.model.normalization.easing import MOST_FALL, eased

_SEGMENTS, _LEAST_SEGMENT_ROWS, _RECURRENCES = 16, 256, 3
_LONGEST_HORIZON = 1000
_UNITS_IN_A_RETURN = 30
_CLIP_FACTOR, _OUTLIER_PEAKS = 2, 3
_OUTLIER_GAP = 2
# If rewards rise by more than this factor, their units are taken to have changed.
_MOST_RISE = 10
# An offset is taken out of the rewards if that shrinks their returns by this factor.
_OFFSET_FACTOR = 5
# Rows are stored as float32, so up to this share of an offset is left over by rounding alone.
_ROUNDING = 2 * float(np.finfo(np.float32).eps)


class Rewards(NamedTuple):
    """The rewards and discounts of one table's transitions, oldest first."""

    reward: NDArray[Any]
    discount: NDArray[Any]


class ReturnScale(NamedTuple):
    """Three measures of how large returns are. The horizon is `1 / mean(1 - discount)`."""

    mean: float
    """The mean absolute reward times the horizon."""
    peak: float
    """The largest absolute reward that is no outlier."""
    typical: float
    """The median absolute reward times the horizon."""

    @property
    def largest(self) -> float:
        """The size of a return, whether it comes from many small rewards or from one large one."""
        return max(self.mean, self.peak)


def return_scale(rewards: Rewards, offset: float = 0) -> ReturnScale:
    """Measures the returns, once `offset` has been taken out of every value.

    In the mean, an outlier counts only as much as the peak. If all rewards are 0, so is the scale.
    """
    endings = 1 - rewards.discount.astype(np.float64)
    sizes = np.abs(rewards.reward - endings * offset)
    if not sizes.any():
        return ReturnScale(0, 0, 0)
    peak = _peak(sizes)
    horizon = 1 / max(endings.mean(), 1 / _LONGEST_HORIZON)
    mean = np.minimum(sizes, peak).mean()
    return ReturnScale(float(mean * horizon), peak, float(np.median(sizes) * horizon))


def _peak(sizes: NDArray[np.float64]) -> float:
    """The largest of `sizes` that is no outlier.

    The rows are cut into up to 16 segments, and a size recurs if three of those reach it. Going up
    from the largest size that recurs, the first gap of more than a factor of 2 parts the outliers
    from the rest. So neither one step nor one moment in many instances decides the scale. A rare
    reward that keeps coming does, and so does a costly phase through which all instances go
    together.
    """
    count = min(max(len(sizes) // _LEAST_SEGMENT_ROWS, _RECURRENCES), _SEGMENTS)
    peaks = np.sort([part.max(initial=0) for part in np.array_split(sizes, count)])
    upward = np.sort(sizes[sizes >= peaks[peaks > 0][-_RECURRENCES:][0]])
    is_before_gap = np.append(upward[1:] > _OUTLIER_GAP * upward[:-1], True)
    return float(upward[is_before_gap.argmax()])


def common_offset(rewards: Rewards) -> float:
    """The value that a constant in the rewards gives every state, if it dwarfs what the rest adds.

    A constant of 1 gives 100 at a gamma of 0.99. It returns 0 where the rest is not dwarfed.
    """
    endings = 1 - rewards.discount.astype(np.float64)
    if np.median(endings) == 0:
        return 0.0
    offset = float(np.median(rewards.reward[endings > 0] / endings[endings > 0]))
    whole, rest = (return_scale(rewards, one) for one in (0, offset))
    is_dwarfed = whole.largest > _OFFSET_FACTOR * rest.largest
    return offset if is_dwarfed and rest.peak > _ROUNDING * abs(offset) else 0.0


class RewardUnit(nn.Module):
    """The unit in which an agent learns rewards. Its value `v` stands for `offset + size * v`.

    This class leaves rewards as they are, which is how the user's own agent gets them.
    """

    size: Tensor
    offset: Tensor
    settled: Tensor
    """Whether it is past its first fit, so that the agent's values have a meaning to keep."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("size", torch.tensor(1.0))
        self.register_buffer("offset", torch.tensor(0.0, dtype=torch.float64))
        self.register_buffer("settled", torch.tensor(True))

    def normalized(self, reward: NDArray[Any], discount: NDArray[Any]) -> NDArray[np.float32]:
        """The rewards in the agent's unit: `(reward - (1 - discount) * offset) / size`.

        That takes `offset` out of every value exactly, at terminations too.
        """
        if offset := self.offset.item():
            reward = reward - (1 - discount.astype(np.float64)) * offset
        return np.asarray(reward / self.size.item(), np.float32)

    def outlier_weights(self, normalized: NDArray[np.float32]) -> NDArray[np.float32]:
        """A factor for the loss of each transition, given its normalized reward."""
        return np.ones_like(normalized)

    def in_env_units(self, values: Any) -> Any:
        """The discounted returns that an agent's `values` stand for."""
        return self.offset.item() + self.size.item() * values

    def fit(self, tables: Sequence[Rewards], lr_sum: float) -> float | None:
        """Follows the rewards in the replay, after updates whose learning rates sum to `lr_sum`.

        Returns the factor by which to multiply the agent's values, so that they mean the same. It
        is None if they have no meaning to keep, and the agent's outputs are to stay as they are.
        """
        return 1.0


class RunningRewardUnit(RewardUnit):
    """A unit that follows the size of the returns in the replay, after Lee et al. 2025.

    Its size is `max(scale.mean / 30, scale.peak / 30)` for their `ReturnScale`, with `peak / 60`
    for discrete actions. That is proportional to the rewards, so their own unit drops out. It does
    not depend on the agent's values, so it cannot run away with them.
    """

    peak: Tensor
    """The largest size of a reward that is no outlier, in the agent's unit. 0 before a fit."""

    def __init__(self, discrete: bool) -> None:
        super().__init__()
        self.settled.fill_(False)
        self.register_buffer("peak", torch.tensor(0.0))
        # Beside a large reward, a greedy choice turns on small gaps that Adam's steps would blur.
        self._units_in_a_peak = _UNITS_IN_A_RETURN * (2 if discrete else 1)

    def normalized(self, reward: NDArray[Any], discount: NDArray[Any]) -> NDArray[np.float32]:
        """Normalizes and clips rewards. Only an outlier is large enough to be clipped."""
        limit = _CLIP_FACTOR * self._units_in_a_peak if self.settled else np.inf
        with np.errstate(over="ignore"):
            return super().normalized(reward, discount).clip(-limit, limit)

    def outlier_weights(self, normalized: NDArray[np.float32]) -> NDArray[np.float32]:
        """The weights let no outlier pull at the values harder than three times the peak would.

        So the rows around a glitch outweigh it, while a first success, which no row contradicts,
        is still learned.
        """
        if not (bound := np.float32(_OUTLIER_PEAKS * self.peak.item())):
            return super().outlier_weights(normalized)
        return np.asarray(bound / np.maximum(np.abs(normalized), bound))

    def fit(self, tables: Sequence[Rewards], lr_sum: float) -> float | None:
        old_size, scale = self.size.item(), self._scale(tables)
        if not scale.peak:
            return 1.0
        # Values learned from rewards of quite another size would take long to unlearn. Left in the
        # agent's units, they are right after a change of units, and bounded after any other.
        old_returns = old_size * _UNITS_IN_A_RETURN
        is_comparable = scale.typical / _MOST_RISE < old_returns < scale.largest * MOST_FALL
        if not (goes_on := self.settled and is_comparable):
            self.offset.fill_(common_offset(tables[-1]))
            scale = self._scale(tables)
        size = max(scale.mean / _UNITS_IN_A_RETURN, scale.peak / self._units_in_a_peak)
        self.size.fill_(float(eased(old_size, size, lr_sum)) if goes_on else size)
        self.peak.fill_(scale.peak / self.size.item())
        factor_of_values = old_size / self.size.item() if goes_on else None
        self.settled.fill_(True)
        return factor_of_values

    def _scale(self, tables: Sequence[Rewards]) -> ReturnScale:
        """The largest of each measure over the tables."""
        scales = [return_scale(rewards, self.offset.item()) for rewards in tables]
        return ReturnScale(*map(max, zip(*scales, strict=True)))
