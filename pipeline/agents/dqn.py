"""Double DQN (van Hasselt et al. 2016), dueling (Wang et al. 2016) unless told otherwise."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from pipeline.agents.adam import Adam
from pipeline.agents.agent import Agent, AgentSpec, Metrics, Observation, Transitions
from pipeline.agents.losses import huber, td_errors, weighted_mean
from pipeline.agents.networks import Dueling, Target, value_of


class DQN(Agent):
    def __init__(
        self,
        spec: AgentSpec,
        dueling: bool = True,
        target_rate: Annotated[float, Field(gt=0, le=1)] = 0.15,
    ) -> None:
        super().__init__(spec)
        self.dueling = dueling
        self.q = spec.network(spec.action_size + dueling)
        if dueling:
            self.q = nn.Sequential(self.q, Dueling(spec.choices))
        self.target = Target(self.q, target_rate)
        self.optimizer = Adam(self.q.parameters(), spec.lr)

    def forward(self, obs: Observation) -> Tensor:
        return obs.best_action(self.q(obs))

    def priorities(self, batch: Transitions) -> Tensor:
        return self._errors(batch).abs()

    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        errors = self._errors(batch)
        loss = weighted_mean(huber(errors), weights)
        self.optimizer.descend(loss)
        self.target.follow()
        return errors.detach().abs(), {"loss": loss.detach()}

    def _errors(self, batch: Transitions) -> Tensor:
        with torch.no_grad():
            next_values = value_of(self.target(batch.next_obs), self.forward(batch.next_obs))
        values = value_of(self.q(batch.obs), batch.action)
        return td_errors(values, batch.reward, batch.discount, next_values)
