"""Double DQN (van Hasselt et al. 2016), dueling (Wang et al. 2016) unless told otherwise."""

from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import Agent, AgentSpec, Metrics, Observation, Transitions
from replayflow.pipeline.agents.arguments import DQNArguments
from replayflow.pipeline.agents.imitation import conservative_losses
from replayflow.pipeline.agents.losses import huber, td_errors, weighted_mean
from replayflow.pipeline.agents.networks.layers import Dueling, Target, rescale_outputs, value_of


class DQN(Agent):
    def __init__(self, spec: AgentSpec, **kwargs: Any) -> None:
        super().__init__(spec)
        self.arguments = arguments = DQNArguments(**kwargs)
        self.q = spec.network(spec.action_size + arguments.dueling)
        if arguments.dueling:
            self.q = nn.Sequential(self.q, Dueling(spec.choices))
        self.target = Target(self.q, arguments.target_rate)
        self.optimizer = Adam(self.q.parameters(), spec.lr)

    def forward(self, obs: Observation) -> Tensor:
        return obs.best_action(self.q(obs))

    def greedy_value(self, obs: Observation) -> Tensor:
        values = self.q(obs)
        return value_of(values, obs.best_action(values))

    def rescale_values(self, factor: float) -> None:
        """Multiplies all its values by `factor`, when the unit of reward has changed."""
        rescale_outputs(factor, self.q, self.target)

    def priorities(self, batch: Transitions) -> Tensor:
        return self._errors(batch)[0].abs()

    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        errors, values, choices = self._errors(batch)
        loss = weighted_mean(huber(errors, self.arguments.huber_width), weights)
        metrics = {"loss": loss, "q_mean": values.mean()}
        if imitation is not None:
            losses = conservative_losses(choices, batch.obs, batch.action)
            metrics["conservative_loss"] = weighted_mean(losses, imitation)
        self.optimizer.descend(loss + metrics.get("conservative_loss", 0))
        self.target.follow()
        return errors.detach().abs(), metrics

    def _errors(self, batch: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """The TD errors, the values that have them, and the values of all choices."""
        with torch.no_grad():
            next_values = value_of(self.target(batch.next_obs), self.forward(batch.next_obs))
        values = value_of(choices := self.q(batch.obs), batch.action)
        return td_errors(values, batch.reward, batch.discount, next_values), values, choices
