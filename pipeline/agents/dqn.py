"""Double DQN (van Hasselt et al. 2016), dueling (Wang et al. 2016) unless told otherwise."""

from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import AgentSpec, BuiltInAgent, Metrics
from replayflow.pipeline.agents.arguments import DQNArguments
from replayflow.pipeline.agents.imitation import conservative_losses
from replayflow.pipeline.agents.losses import td_targets, weighted_mean
from replayflow.pipeline.agents.networks.layers import ByChoice, Target, last_layers, of_action
from replayflow.pipeline.agents.networks.sets import MemberValues
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.agents.value_heads import value_head


class DQN(BuiltInAgent):
    """Learns the value of each discrete choice, and acts by the highest.

    `q` and `target` map an `Observation` to the head's outputs, as (batch, choices, head.size).
    """

    def __init__(self, spec: AgentSpec, **kwargs: Any) -> None:
        super().__init__(spec)
        self.arguments = arguments = DQNArguments(**kwargs)
        self.head = value_head(arguments)
        self.q = _q_network(spec, self.head.size, arguments.dueling)
        self.target = Target(self.q, arguments.target_rate)
        self.optimizer = Adam(self.q.parameters(), spec.lr)

    @property
    def value_optimizer(self) -> Adam:
        return self.optimizer

    def forward(self, obs: Observation) -> Tensor:
        return obs.best_action(self.head.expected(self.q(obs)))

    def greedy_value(self, obs: Observation) -> Tensor:
        outputs = self.q(obs)
        best = obs.best_action(self.head.expected(outputs))
        return self.head.expected(of_action(outputs, best))

    def rescale_values(self, factor: float) -> None:
        self.head.rescale(factor, last_layers(self.q, self.target))

    def priorities(self, batch: Transitions) -> Tensor:
        targets = self._targets(batch)
        return self.head.priorities(of_action(self.q(batch.obs), batch.action), targets)

    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        targets, by_choice = self._targets(batch), self.q(batch.obs)
        outputs = of_action(by_choice, batch.action)
        loss = weighted_mean(self.head.losses(outputs, targets), weights)
        metrics = {"loss": loss, "q_mean": self.head.expected(outputs).mean()}
        if imitation is not None:
            losses = conservative_losses(self.head.expected(by_choice), batch.obs, batch.action)
            metrics["conservative_loss"] = weighted_mean(losses, imitation)
        self.optimizer.descend(loss + metrics.get("conservative_loss", 0))
        self.target.follow()
        return self.head.priorities(outputs.detach(), targets), metrics

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> Tensor:
        """The TD targets: the online network chooses the next action, and the target values it."""
        outputs = of_action(self.target(batch.next_obs), self.forward(batch.next_obs))
        return td_targets(batch.reward, batch.discount, self.head.expected(outputs))


def _q_network(spec: AgentSpec, size: int, dueling: bool) -> nn.Module:
    """A new network that has `size` outputs for each choice."""
    if spec.picks is not None:
        return MemberValues(spec.picks, spec.encoder(), spec.features, spec.hidden, size, dueling)
    by_choice = ByChoice(spec.choices, size, dueling)
    network = spec.network(by_choice.inputs)
    # The nesting gives the parameters the names that stored weights have.
    return nn.Sequential(*([network] if dueling else network.children()), by_choice)
