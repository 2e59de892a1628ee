"""TD3 (Fujimoto et al. 2018), with a penalty that keeps the actor from saturating."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from pipeline.agents.adam import Adam
from pipeline.agents.agent import Agent, AgentSpec, Metrics, Observation, Transitions
from pipeline.agents.critics import critics_for
from pipeline.agents.losses import huber, td_errors, weighted_mean
from pipeline.agents.networks import Target

# Far out, tanh passes no gradient, so an actor that early critics drive there never returns.
FREE_RANGE = 2.0
SATURATION_COST = 0.1


class TD3(Agent):
    updates: Tensor

    def __init__(
        self,
        spec: AgentSpec,
        target_rate: Annotated[float, Field(gt=0, le=1)] = 0.1,
        policy_delay: Annotated[int, Field(ge=1)] = 2,
        target_noise: Annotated[float, Field(ge=0)] = 0.2,
        noise_clip: Annotated[float, Field(ge=0)] = 0.5,
    ) -> None:
        super().__init__(spec)
        self.policy_delay, self.target_noise, self.noise_clip = (
            policy_delay,
            target_noise,
            noise_clip,
        )
        self.actor = nn.Sequential(spec.network(spec.action_size), nn.Tanh())
        self.critics = critics_for(spec)
        self.target_actor = Target(self.actor, target_rate)
        self.target_critics = Target(self.critics, target_rate)
        self.actor_optimizer = Adam(self.actor.parameters(), spec.lr)
        self.critic_optimizer = Adam(self.critics.parameters(), spec.lr)
        self.register_buffer("updates", torch.tensor(0))
        self._host_updates: int | None = None

    def forward(self, obs: Observation) -> Tensor:
        return self.critics.complete(obs, self.actor(obs))

    def priorities(self, batch: Transitions) -> Tensor:
        return self._errors(batch).abs().mean(dim=0)

    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        errors = self._errors(batch)
        loss = weighted_mean(huber(errors), weights)
        self.critic_optimizer.descend(loss)
        # Reading the buffer in each update would wait for a GPU to finish.
        self._host_updates = (self._host_updates or int(self.updates)) + 1
        self.updates.fill_(self._host_updates)
        if self._host_updates % self.policy_delay == 0:
            self.actor_optimizer.descend(weighted_mean(self._actor_losses(batch.obs), weights))
            self.target_actor.follow()
            self.target_critics.follow()
        return errors.detach().abs().mean(dim=0), {"loss": loss.detach()}

    def _actor_losses(self, obs: Observation) -> Tensor:
        network, squash = self.actor
        unbounded: Tensor = network(obs)
        excess = (unbounded.abs() - FREE_RANGE).relu().square().mean(dim=1)
        action = self.critics.complete(obs, squash(unbounded))
        return SATURATION_COST * excess - self.critics.first_value(obs, action)

    def _errors(self, batch: Transitions) -> Tensor:
        with torch.no_grad():
            amounts = self.target_actor(batch.next_obs)
            noise = torch.randn_like(amounts) * self.target_noise
            noise = noise.clamp(-self.noise_clip, self.noise_clip)
            next_action = self.critics.complete(batch.next_obs, (amounts + noise).clamp(-1, 1))
            next_values = self.target_critics(batch.next_obs, next_action).amin(dim=0)
        values = self.critics(batch.obs, batch.action)
        return td_errors(values, batch.reward, batch.discount, next_values)
