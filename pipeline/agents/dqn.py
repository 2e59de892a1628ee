"""Double DQN (van Hasselt et al. 2016), dueling (Wang et al. 2016) unless told otherwise."""

from typing import Any

import torch
from torch import Tensor, nn

from pipeline.agents.adam import Adam
from pipeline.agents.agent import Agent, AgentSpec, Metrics, Observation, Transitions
from pipeline.agents.arguments import DQNArguments
from pipeline.agents.losses import huber, td_errors, weighted_mean
from pipeline.agents.networks import Dueling, Target, value_of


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

    def priorities(self, batch: Transitions) -> Tensor:
        return self._errors(batch)[0].abs()

    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        errors, values = self._errors(batch)
        loss = weighted_mean(huber(errors, self.arguments.huber_width), weights)
        self.optimizer.descend(loss)
        self.target.follow()
        return errors.detach().abs(), {"loss": loss, "q_mean": values.mean()}

    def _errors(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """The TD errors, and the values that have them."""
        with torch.no_grad():
            next_values = value_of(self.target(batch.next_obs), self.forward(batch.next_obs))
        values = value_of(self.q(batch.obs), batch.action)
        return td_errors(values, batch.reward, batch.discount, next_values), values
