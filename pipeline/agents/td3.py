"""TD3 (Fujimoto et al. 2018), with a penalty that keeps the actor from saturating."""

from typing import Any

import torch
from torch import Tensor, nn

from pipeline.agents.adam import Adam
from pipeline.agents.agent import Agent, AgentSpec, Metrics, Observation, Transitions
from pipeline.agents.arguments import TD3Arguments
from pipeline.agents.critics import critics_for
from pipeline.agents.losses import huber, td_errors, weighted_mean
from pipeline.agents.networks import Target

# Far out, tanh passes no gradient, so an actor that early critics drive there never returns.
FREE_RANGE = 2.0
SATURATION_COST = 0.1


class TD3(Agent):
    updates: Tensor
    """Stored weights have this count."""

    def __init__(self, spec: AgentSpec, **kwargs: Any) -> None:
        super().__init__(spec)
        self.arguments = arguments = TD3Arguments(**kwargs)
        self.actor = nn.Sequential(spec.network(spec.action_size), nn.Tanh())
        self.critics = critics_for(spec)
        self.target_actor = Target(self.actor, arguments.target_rate)
        self.target_critics = Target(self.critics, arguments.target_rate)
        self.actor_optimizer = Adam(self.actor.parameters(), spec.lr)
        self.critic_optimizer = Adam(self.critics.parameters(), spec.lr)
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, obs: Observation) -> Tensor:
        return self.critics.complete(obs, self.actor(obs))

    def greedy_value(self, obs: Observation) -> Tensor:
        return self.critics.first_value(obs, self(obs))

    def priorities(self, batch: Transitions) -> Tensor:
        return self._errors(batch)[0].abs().mean(dim=0)

    def learn(self, batch: Transitions, weights: Tensor) -> tuple[Tensor, Metrics]:
        errors, values = self._errors(batch)
        loss = weighted_mean(huber(errors, self.arguments.huber_width), weights)
        self.critic_optimizer.descend(loss)
        metrics = {"loss": loss, "q_mean": values.mean()}
        self.updates.fill_(self.critic_optimizer.steps)
        if self.critic_optimizer.steps % self.arguments.policy_delay == 0:
            metrics["actor_loss"] = weighted_mean(self._actor_losses(batch.obs), weights)
            self.actor_optimizer.descend(metrics["actor_loss"])
            self.target_actor.follow()
            self.target_critics.follow()
        return errors.detach().abs().mean(dim=0), metrics

    def _actor_losses(self, obs: Observation) -> Tensor:
        network, squash = self.actor
        unbounded: Tensor = network(obs)
        excess = (unbounded.abs() - FREE_RANGE).relu().square().mean(dim=1)
        action = self.critics.complete(obs, squash(unbounded))
        return SATURATION_COST * excess - self.critics.first_value(obs, action)

    def _errors(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """The TD errors, and the values that have them."""
        with torch.no_grad():
            amounts = self.target_actor(batch.next_obs)
            noise = torch.randn_like(amounts) * self.arguments.target_noise
            noise = noise.clamp(-self.arguments.noise_clip, self.arguments.noise_clip)
            next_action = self.critics.complete(batch.next_obs, (amounts + noise).clamp(-1, 1))
            next_values = self.target_critics(batch.next_obs, next_action).amin(dim=0)
        values = self.critics(batch.obs, batch.action)
        return td_errors(values, batch.reward, batch.discount, next_values), values
