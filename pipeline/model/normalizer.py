"""Fits a model's scales to the replay, without changing what its networks have learned."""

from collections.abc import Sequence

import torch

from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.normalization.rewards import Rewards
from replayflow.pipeline.model.normalization.standardization import InputChange
from replayflow.pipeline.spaces.arrays import Arrays


class Normalizer:
    """Fits the observations' statistics and the unit of reward, and adjusts the networks to match.

    A scale may shrink only as fast as the networks learn. That is measured by `lr_sum`, the sum of
    the learning rates of the updates since the scale was last fitted.
    """

    def __init__(self, networks: Networks) -> None:
        self._networks, self._columns = networks, networks.feature_columns()
        self._lr_sum = self._observations_fitted_at = self._rewards_fitted_at = 0.0

    def count_updates(self, count: int, lr: float) -> None:
        """Notes that the networks have had `count` updates at this learning rate."""
        self._lr_sum += count * lr

    def fit_observations(self, sample: Arrays, spans: Arrays) -> None:
        """Standardizes by the statistics of `sample`, whose elements range over `spans`.

        Where the layers that take a part are known, they are adjusted so that their outputs stay
        the same. Elsewhere, the statistics move only gradually.
        """
        lr_sum = self._lr_sum - self._observations_fitted_at
        self._observations_fitted_at = self._lr_sum
        for name, step in self._networks.preprocess.standardized.items():
            columns = self._columns.get(name)
            if columns is not None:
                self._adjust_inputs(columns, step.relax(lr_sum))
            change = step.fit(sample[name], spans[name], lr_sum, gradually=columns is None)
            if columns is not None and change is not None:
                self._adjust_inputs(columns, change)

    @torch.no_grad()
    def fit_rewards(self, tables: Sequence[Rewards]) -> bool:
        """Takes the unit of reward from each table's rewards, and rescales the values to it.

        Returns whether the values have changed their meaning instead, which outdates priorities.
        """
        lr_sum, self._rewards_fitted_at = self._lr_sum - self._rewards_fitted_at, self._lr_sum
        factor = self._networks.reward_unit.fit(tables, lr_sum)
        agent = self._networks.built_in_agent
        if agent is not None and factor is not None and factor != 1:
            agent.rescale_values(factor)
        return factor is None

    @torch.no_grad()
    def _adjust_inputs(self, columns: slice, change: InputChange) -> None:
        gain, shift = map(self._networks.on_device, change)
        for weight, bias in self._networks.input_layers():
            bias += weight[:, columns] @ shift
            weight[:, columns] *= gain
