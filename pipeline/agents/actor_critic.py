"""The pair of critics that TD3 and SAC both have, and the way that both train them."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import AgentSpec, BuiltInAgent
from replayflow.pipeline.agents.imitation import conservative_losses
from replayflow.pipeline.agents.losses import weighted_mean
from replayflow.pipeline.agents.networks.layers import ByChoice, Target, last_layers, mlp, of_action
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.agents.value_heads import ValueHead


class TwinCritics(nn.Module):
    """Two estimates of a continuous action's value, over one encoder (Fujimoto et al. 2018).

    Taking the lower of the two offsets each one's optimism.
    """

    def __init__(self, spec: AgentSpec, head: ValueHead, outputs: int) -> None:
        """Each critic's last layer has `outputs` units."""
        super().__init__()
        self.head, self.encoder = head, spec.encoder()
        self.first = mlp(spec.features + spec.action_size, spec.hidden, outputs)
        self.second = mlp(spec.features + spec.action_size, spec.hidden, outputs)

    def forward(self, obs: Observation, action: Tensor) -> Tensor:
        """Both critics' values of `action`, as (2, batch)."""
        return self.head.expected(self.outputs(obs, action))

    def outputs(self, obs: Observation, action: Tensor) -> Tensor:
        """Both critics' outputs for `action`, as (2, batch, head.size)."""
        features, critics = self.encoder(obs), (self.first, self.second)
        return torch.stack([self._outputs_of(critic, features, action) for critic in critics])

    def first_value(self, obs: Observation, action: Tensor) -> Tensor:
        """The first critic's values of `action`, as (batch,)."""
        return self.head.expected(self._outputs_of(self.first, self.encoder(obs), action))

    def complete(self, obs: Observation, continuous: Tensor) -> Tensor:
        """The whole action, given its continuous elements. Here they are all that it has."""
        return continuous

    def conservative_loss(self, batch: Transitions, imitation: Tensor | None) -> dict[str, Tensor]:
        """The imitation loss of the discrete elements, by its metric's name. Here there is none."""
        return {}

    def rescale(self, factor: float) -> None:
        """Multiplies both critics' values by `factor`."""
        self.head.rescale(factor, last_layers(self))

    def _outputs_of(self, critic: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        outputs: Tensor = critic(torch.cat([features, action], dim=1))
        return outputs


class MixedCritics(TwinCritics):
    """Critics for an action that has discrete elements beside its continuous ones.

    They take the continuous elements as input and value each discrete choice, as DQN does. The
    actor gives only the continuous elements, and the first critic chooses the rest.
    """

    def __init__(self, spec: AgentSpec, head: ValueHead) -> None:
        by_choice = ByChoice(spec.choices, head.size, dueling=True)
        super().__init__(spec, head, by_choice.inputs)
        self._size, self._by_choice = spec.action_size, by_choice

    def complete(self, obs: Observation, continuous: Tensor) -> Tensor:
        """Appends the legal choices that the first critic values most."""
        indices = obs.best_action(self._choice_values(obs, continuous))
        return torch.cat([continuous, indices.float()], dim=1)

    def conservative_loss(self, batch: Transitions, imitation: Tensor | None) -> dict[str, Tensor]:
        """The loss applies to the first critic alone, since that one chooses."""
        if imitation is None:
            return {}
        continuous, indices = batch.action[:, : self._size], batch.action[:, self._size :]
        losses = conservative_losses(self._choice_values(batch.obs, continuous), batch.obs, indices)
        return {"conservative_loss": weighted_mean(losses, imitation)}

    def _choice_values(self, obs: Observation, continuous: Tensor) -> Tensor:
        """The first critic's value of each choice, as (batch, choices)."""
        outputs = super()._outputs_of(self.first, self.encoder(obs), continuous)
        return self.head.expected(self._by_choice(outputs))

    def _outputs_of(self, critic: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        continuous, indices = action[:, : self._size], action[:, self._size :]
        outputs = super()._outputs_of(critic, features, continuous)
        return of_action(self._by_choice(outputs), indices)


def critics_for(spec: AgentSpec, head: ValueHead) -> TwinCritics:
    """New critics for the action that `spec` describes."""
    return MixedCritics(spec, head) if spec.choices else TwinCritics(spec, head, head.size)


class ActorCritic(BuiltInAgent):
    """An agent with twin critics. A subclass adds its actor, and says what the TD targets are."""

    critics: TwinCritics
    target_critics: Target[TwinCritics]
    critic_optimizer: Adam

    @property
    def value_optimizer(self) -> Adam:
        return self.critic_optimizer

    def greedy_value(self, obs: Observation) -> Tensor:
        return self.critics.first_value(obs, self(obs))

    def rescale_values(self, factor: float) -> None:
        self.critics.rescale(factor)
        self.target_critics.network.rescale(factor)

    def priorities(self, batch: Transitions) -> Tensor:
        """The mean of the two critics' priorities."""
        targets, outputs = self._targets(batch), self.critics.outputs(batch.obs, batch.action)
        return self.critics.head.priorities(outputs, targets).mean(dim=0)

    def _learn_critics(
        self, batch: Transitions, targets: Tensor, weights: Tensor, imitation: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Updates both critics towards `targets`, and returns the new priorities and metrics."""
        head, outputs = self.critics.head, self.critics.outputs(batch.obs, batch.action)
        loss = weighted_mean(head.losses(outputs, targets), weights)
        metrics = self.critics.conservative_loss(batch, imitation)
        self.critic_optimizer.descend(sum(metrics.values(), loss))
        metrics |= {"loss": loss, "q_mean": head.expected(outputs).mean()}
        return head.priorities(outputs.detach(), targets).mean(dim=0), metrics

    @abstractmethod
    def _targets(self, batch: Transitions) -> Tensor:
        """The TD targets, as (batch,)."""
