"""The pair of action-value networks that TD3 and SAC share."""

import torch
from torch import Tensor, nn

from pipeline.agents.agent import AgentSpec, Observation
from pipeline.agents.networks import mlp


class TwinCritics(nn.Module):
    """Two estimates over one encoder. Their minimum offsets each one's optimism."""

    def __init__(self, spec: AgentSpec) -> None:
        super().__init__()
        self.encoder = spec.encoder()
        self.first = mlp(spec.features + spec.action_size, spec.hidden, 1)
        self.second = mlp(spec.features + spec.action_size, spec.hidden, 1)

    def forward(self, obs: Observation, action: Tensor) -> Tensor:
        """Both values, as (2, batch)."""
        inputs = self._inputs(obs, action)
        return torch.cat([self.first(inputs), self.second(inputs)], dim=1).T

    def first_value(self, obs: Observation, action: Tensor) -> Tensor:
        values: Tensor = self.first(self._inputs(obs, action))
        return values.squeeze(1)

    def _inputs(self, obs: Observation, action: Tensor) -> Tensor:
        return torch.cat([self.encoder(obs), action], dim=1)
