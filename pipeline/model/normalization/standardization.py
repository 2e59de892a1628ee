"""Standardizes observations by statistics that no single step decides."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from replayflow.pipeline.model.normalization.easing import eased
from replayflow.pipeline.spaces.part import Part
from replayflow.pipeline.spaces.sets import SetPart, is_member

Floats = NDArray[np.float64]

CLIP_DEVIATIONS = 10.0
"""A standardized value is clipped at this many standard deviations from the mean."""
_USUAL_QUANTILE = 0.99
_OUTLIER_FACTOR = 10
_DECAY = 2.5
_LARGEST_DEVIATION = 1e37
# For a network that cannot be adjusted: the share of the way that the statistics move in one fit,
# and the share of its full size at which an element that starts to vary enters.
_GRADUAL_SHARE, _ENTRY_SHARE = 0.1, 0.01


class InputChange(NamedTuple):
    """How new statistics change a layer's input: `old input = gain * new input + shift`."""

    gain: Floats
    shift: Floats


def robust_moments(values: NDArray[Any]) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each column of `values`, without its outliers.

    A column's usual distance is the 99th percentile of the distances from its median. Only values
    that differ from the median count, so that a flag which is rarely raised is no outlier. An
    outlier lies over ten times the usual distance out, or is a sentinel. The deviation is raised if
    need be, so that a value at the usual distance is not clipped.
    """
    columns = np.ascontiguousarray(values.T, np.float64)
    count = columns.shape[1]
    median = np.partition(columns, count // 2)[:, count // 2]
    is_reading = ~_sentinels(columns)
    offsets = (columns - median[:, None]) * is_reading
    distances = np.abs(offsets)
    differing = np.count_nonzero(distances, axis=1)
    beyond = np.ceil((1 - _USUAL_QUANTILE) * np.maximum(differing - 1, 0)).astype(int)
    usual = np.sort(distances)[np.arange(len(columns)), count - 1 - beyond]
    kept = is_reading & (distances <= _OUTLIER_FACTOR * usual[:, None])
    deviation = np.maximum(offsets.std(axis=1, where=kept), usual / CLIP_DEVIATIONS)
    return median + offsets.mean(axis=1, where=kept), deviation


def _sentinels(columns: Floats) -> NDArray[np.bool_]:
    """Marks values that stand for a missing reading, such as 65535, in (columns, samples).

    A sentinel is a column's greatest or least value, if under half of the samples have it, and it
    lies over ten times the others' width away from them. Clipping it loses nothing.
    """
    least, most = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    low = np.where(columns > least, columns, most).min(axis=1, keepdims=True)
    high = np.where(columns < most, columns, least).max(axis=1, keepdims=True)
    found = np.zeros(columns.shape, bool)
    for end, nearest, other_end in ((most, high, least), (least, low, most)):
        width = np.where(low < high, high - low, np.abs(nearest - other_end))
        is_far = (width > 0) & (np.abs(end - nearest) > _OUTLIER_FACTOR * width)
        is_end = columns == end
        found |= is_end & is_far & (is_end.mean(axis=1, keepdims=True) < 0.5)
    return found


class Standardize(nn.Module):
    """Centres and scales one part of the observation. An element that has never varied gives 0."""

    mean: Tensor
    deviation: Tensor
    count: Tensor
    """The rows of the last fit, or 0 before the first."""
    stretch: Tensor
    """The factor by which fits have enlarged each element's weights, to keep the outputs."""

    def __init__(self, part: Part, std: float) -> None:
        """`std` is the standard deviation that each element is given."""
        super().__init__()
        self.std = std
        # A wide value is centred before it is rounded to float32, which could erase its variation.
        dtype = torch.float32 if np.can_cast(part.dtype, np.float32) else torch.float64
        shape = part.statistics_shape or part.shape
        self.register_buffer("mean", torch.zeros(shape, dtype=dtype))
        self.register_buffer("deviation", torch.ones(shape))
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("stretch", torch.ones(math.prod(shape)))

    def forward(self, values: Tensor) -> Tensor:
        centred, deviation = (values.to(self.mean.dtype) - self.mean).float(), self.deviation
        scores = centred / (deviation + (deviation == 0))
        return scores.clip(-CLIP_DEVIATIONS, CLIP_DEVIATIONS) * (deviation != 0) * self.std

    def fit(
        self, values: NDArray[Any], span: NDArray[Any], lr_sum: float, gradually: bool
    ) -> InputChange | None:
        """Takes the statistics of `values`, a sample of rows whose elements range over `span`.

        `lr_sum` is the sum of the learning rates of the updates since the last fit. Returns the
        change by which to adjust a layer that has learned from the old statistics. If that layer is
        unknown, the statistics move `gradually` instead, and it returns None, as on the first fit.
        """
        mean, deviation = robust_moments(values.reshape(len(values), -1))
        is_first, (old_mean, old_deviation) = not self.count, self._moments()
        self.count.fill_(len(values))
        has_varied = (self.deviation.numpy().ravel() > 0) & (not is_first)
        # An element that is constant in the sample may still have changed in a few other rows.
        unsampled = np.where(has_varied, old_deviation, span.ravel() / CLIP_DEVIATIONS)
        deviation = np.where(deviation > 0, deviation, unsampled)
        if gradually and not is_first:
            mean = np.where(has_varied, old_mean + _GRADUAL_SHARE * (mean - old_mean), mean)
            nearer = old_deviation ** (1 - _GRADUAL_SHARE) * deviation**_GRADUAL_SHARE
            deviation = np.where(has_varied, nearer, deviation / _ENTRY_SHARE)
        else:
            is_near = has_varied & (np.abs(mean - old_mean) < CLIP_DEVIATIONS / 2 * old_deviation)
            wanted, deviation = deviation, eased(is_near * old_deviation, deviation, lr_sum)
            # The mean goes as much of its way as the deviation does.
            lag = (deviation - wanted) / np.where(deviation > wanted, old_deviation - wanted, 1)
            mean += lag * (old_mean - mean)
        self.mean.copy_(torch.from_numpy(mean).view_as(self.mean))
        deviation = deviation.clip(max=_LARGEST_DEVIATION)
        self.deviation.copy_(torch.from_numpy(deviation).view_as(self.deviation))
        if is_first or gradually:
            return None
        return self._change_since(old_mean, old_deviation, has_varied)

    def relax(self, lr_sum: float) -> InputChange:
        """Returns the change that shrinks enlarged weights back, as far as `lr_sum` allows.

        Otherwise, the weights of an element whose deviation keeps growing would drown out the rest.
        """
        gain = self.stretch.numpy().astype(np.float64) ** math.expm1(-_DECAY * lr_sum)
        self.stretch.mul_(torch.from_numpy(gain))
        return InputChange(gain, np.zeros_like(gain))

    def _change_since(
        self, old_mean: Floats, old_deviation: Floats, has_varied: NDArray[np.bool_]
    ) -> InputChange:
        """The change from the old statistics to the present ones. It adds to `stretch`."""
        mean, deviation = self._moments()
        unit = np.where(has_varied, old_deviation, np.inf)
        gain, shift = deviation / unit, (mean - old_mean) / unit
        # The network has learned nothing about values that the old statistics would have clipped.
        # It takes them as it took the old ones, which is also right after a change of units.
        is_unknown = gain + np.abs(shift) > CLIP_DEVIATIONS
        gain[is_unknown], shift[is_unknown] = 1, 0
        # An element that starts to vary enters with weights of 0. Until then they are not used.
        gain[self.deviation.numpy().ravel() == 0] = 1
        self.stretch.mul_(torch.from_numpy(gain)).clamp_(min=1)
        return InputChange(gain, shift * self.std)

    def _moments(self) -> tuple[Floats, Floats]:
        mean, deviation = (
            one.numpy().astype(np.float64).ravel() for one in (self.mean, self.deviation)
        )
        return mean, deviation


class StandardizeMembers(Standardize):
    """Standardizes all members of a set by the same statistics. Padding stays 0, and is not fit."""

    def forward(self, values: Tensor) -> Tensor:
        flags = (values[..., :1] > 0).float()
        return torch.cat([flags, super().forward(values[..., 1:]) * flags], dim=-1)

    def fit(
        self, values: NDArray[Any], span: NDArray[Any], lr_sum: float, gradually: bool
    ) -> InputChange | None:
        members = values[is_member(values)][:, 1:]
        if not len(members):
            return None
        return super().fit(members, span.max(axis=0)[1:], lr_sum, gradually)


def standardizer_for(part: Part, std: float) -> Standardize:
    """A new module that gives each of the part's measurements the standard deviation `std`."""
    return (StandardizeMembers if isinstance(part, SetPart) else Standardize)(part, std)
