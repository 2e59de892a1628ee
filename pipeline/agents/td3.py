"""TD3 (Fujimoto et al. 2018), with a penalty that keeps the actor from saturating."""

from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.actor_critic import ActorCritic, critics_for
from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import AgentSpec, Metrics
from replayflow.pipeline.agents.arguments import TD3Arguments
from replayflow.pipeline.agents.imitation import cloning_loss
from replayflow.pipeline.agents.losses import td_targets, weighted_mean
from replayflow.pipeline.agents.networks.layers import Target
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.agents.value_heads import value_head

FREE_RANGE = 2.0
"""The actor pays a penalty for outputs beyond this, before their tanh.

Far out, tanh passes no gradient, so an actor that early critics drive there would never return.
"""
SATURATION_COST = 0.1
"""The weight of that penalty, which is the square of the excess."""


class TD3(ActorCritic):
    """Learns a deterministic policy by the gradient of its first critic."""

    updates: Tensor
    """The critics' updates so far. It is part of the stored weights."""

    def __init__(self, spec: AgentSpec, **kwargs: Any) -> None:
        super().__init__(spec)
        self.arguments = arguments = TD3Arguments(**kwargs)
        self.actor = nn.Sequential(spec.network(spec.action_size), nn.Tanh())
        self.critics = critics_for(spec, value_head(arguments))
        self.target_actor = Target(self.actor, arguments.target_rate)
        self.target_critics = Target(self.critics, arguments.target_rate)
        self.actor_optimizer = Adam(self.actor.parameters(), spec.lr)
        self.critic_optimizer = Adam(self.critics.parameters(), spec.lr)
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, obs: Observation) -> Tensor:
        return self.critics.complete(obs, self.actor(obs))

    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        targets = self._targets(batch)
        priorities, metrics = self._learn_critics(batch, targets, weights, imitation)
        self.updates.fill_(self.critic_optimizer.steps)
        if self.critic_optimizer.steps % self.arguments.policy_delay == 0:
            metrics |= self._learn_actor(batch, targets, weights, imitation)
            self.target_actor.follow()
            self.target_critics.follow()
        return priorities, metrics

    def _learn_actor(
        self, batch: Transitions, targets: Tensor, weights: Tensor, imitation: Tensor | None
    ) -> dict[str, Tensor]:
        """Updates the actor, and returns the metrics."""
        network, squash = self.actor
        unbounded: Tensor = network(batch.obs)
        excess = (unbounded.abs() - FREE_RANGE).relu().square().mean(dim=1)
        continuous = squash(unbounded)
        values = self.critics.first_value(batch.obs, self.critics.complete(batch.obs, continuous))
        loss = weighted_mean(SATURATION_COST * excess - values, weights)
        cloning = cloning_loss(continuous, batch.action, targets, imitation)
        self.actor_optimizer.descend(sum(cloning.values(), loss))
        return {"actor_loss": loss, **cloning}

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> Tensor:
        """Bootstraps from the lower value of the target actor's action, plus clipped noise."""
        continuous = self.target_actor(batch.next_obs)
        noise = torch.randn_like(continuous) * self.arguments.target_noise
        noise = noise.clamp(-self.arguments.noise_clip, self.arguments.noise_clip)
        next_action = self.critics.complete(batch.next_obs, (continuous + noise).clamp(-1, 1))
        next_values = self.target_critics(batch.next_obs, next_action).amin(dim=0)
        return td_targets(batch.reward, batch.discount, next_values)
