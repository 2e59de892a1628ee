"""The pair of action-value networks that TD3 and SAC share."""

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.agent import AgentSpec, Observation, Transitions
from replayflow.pipeline.agents.imitation import conservative_losses
from replayflow.pipeline.agents.losses import weighted_mean
from replayflow.pipeline.agents.networks.layers import Dueling, mlp, value_of


class TwinCritics(nn.Module):
    """Two estimates over one encoder. Their minimum offsets each one's optimism."""

    def __init__(self, spec: AgentSpec, outputs: int = 1) -> None:
        super().__init__()
        self.encoder = spec.encoder()
        self.first = mlp(spec.features + spec.action_size, spec.hidden, outputs)
        self.second = mlp(spec.features + spec.action_size, spec.hidden, outputs)

    def forward(self, obs: Observation, action: Tensor) -> Tensor:
        """Both values, as (2, batch)."""
        features = self.encoder(obs)
        return torch.stack(
            [self._value(one, features, action) for one in (self.first, self.second)]
        )

    def first_value(self, obs: Observation, action: Tensor) -> Tensor:
        return self._value(self.first, self.encoder(obs), action)

    def complete(self, obs: Observation, amounts: Tensor) -> Tensor:
        """The whole action, given its continuous part."""
        return amounts

    def conservative_loss(self, batch: Transitions, imitation: Tensor | None) -> dict[str, Tensor]:
        """By its name among the metrics. Only an action's discrete parts have one."""
        return {}

    def _value(self, critic: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        values: Tensor = critic(torch.cat([features, action], dim=1))
        return values.squeeze(1)


class MixedCritics(TwinCritics):
    """For an action with discrete parts too: they take the amounts, and value each choice."""

    def __init__(self, spec: AgentSpec) -> None:
        super().__init__(spec, 1 + sum(spec.choices))
        self._amounts, self._dueling = spec.action_size, Dueling(spec.choices)

    def complete(self, obs: Observation, amounts: Tensor) -> Tensor:
        values = self._of_choices(self.first, self.encoder(obs), amounts)
        return torch.cat([amounts, obs.best_action(values).float()], dim=1)

    def conservative_loss(self, batch: Transitions, imitation: Tensor | None) -> dict[str, Tensor]:
        """Of the first critic, which makes the picks."""
        if imitation is None:
            return {}
        amounts, picks = batch.action[:, : self._amounts], batch.action[:, self._amounts :]
        values = self._of_choices(self.first, self.encoder(batch.obs), amounts)
        losses = conservative_losses(values, batch.obs, picks)
        return {"conservative_loss": weighted_mean(losses, imitation)}

    def _value(self, critic: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        amounts, picks = action[:, : self._amounts], action[:, self._amounts :]
        return value_of(self._of_choices(critic, features, amounts), picks)

    def _of_choices(self, critic: nn.Module, features: Tensor, amounts: Tensor) -> Tensor:
        values: Tensor = self._dueling(critic(torch.cat([features, amounts], dim=1)))
        return values


def critics_for(spec: AgentSpec) -> TwinCritics:
    return MixedCritics(spec) if spec.choices else TwinCritics(spec)
