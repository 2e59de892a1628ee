"""The fused twin of a `DefaultEncoder` that has filters."""

from itertools import accumulate, pairwise

import torch

from replayflow.pipeline.agents.fused import kernels
from replayflow.pipeline.agents.fused.kernels import Floats, Integers
from replayflow.pipeline.agents.networks.encoders import DefaultEncoder, planes_first
from replayflow.pipeline.spaces.spaces import FILTER_SIDE, Part


class FusedEncoder:
    """A backward pass follows its last call."""

    def __init__(self, encoder: DefaultEncoder, parameters: Floats, gradient: Floats) -> None:
        self._parameters, self._gradient, parts = parameters, gradient, encoder.seen
        sources = _stretches([part.features() for part in parts])
        targets = _stretches([part.features(encoder.filters) for part in parts])
        owned = _stretches([sum(map(torch.numel, one.parameters())) for one in encoder.parts])
        self._flat: list[tuple[slice, slice]] = []
        self._grids: list[tuple[Integers, slice, slice, slice]] = []
        for part, source, target, own in zip(parts, sources, targets, owned, strict=True):
            if part.is_grid:
                self._grids.append((_patches(part), source, target, own))
            else:
                self._flat.append((source, target))

    def __call__(self, inputs: Floats, features: Floats) -> None:
        """Fills `features`."""
        self._inputs, self._features = inputs, features
        for source, target in self._flat:
            features[target] = inputs[source]
        for patches, source, target, own in self._grids:
            kernels.convolve(self._parameters[own], patches, inputs[source], features[target])

    def backward(self, slopes: Floats) -> None:
        """Fills the gradient, given a loss's slope at each feature."""
        for patches, source, target, own in self._grids:
            grids, maps = self._inputs[source], self._features[target]
            kernels.convolve_backward(patches, grids, maps, slopes[target], self._gradient[own])


def _stretches(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _patches(grid: Part) -> Integers:
    """For each place of a filter, where the cells under it lie in the flattened grid."""
    cells = torch.arange(grid.features(), dtype=torch.float32).view(1, *grid.shape)
    patches = torch.nn.functional.unfold(planes_first(cells, grid), FILTER_SIDE)
    return patches[0].T.long().contiguous().numpy()
