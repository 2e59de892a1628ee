"""TD3 (Fujimoto et al. 2018), with a penalty that keeps the actor from saturating."""

from typing import Any

import torch
from torch import Tensor, nn

from replayflow.pipeline.agents.actor_critic import ActorCritic
from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import AgentSpec, Metrics, Observation, Transitions
from replayflow.pipeline.agents.arguments import TD3Arguments
from replayflow.pipeline.agents.imitation import cloning_loss
from replayflow.pipeline.agents.losses import td_errors, weighted_mean
from replayflow.pipeline.agents.networks.critics import critics_for
from replayflow.pipeline.agents.networks.layers import Target

# Far out, tanh passes no gradient, so an actor that early critics drive there never returns.
FREE_RANGE = 2.0
SATURATION_COST = 0.1


class TD3(ActorCritic):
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

    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        width = self.arguments.huber_width
        priorities, targets, metrics = self._learn_critics(batch, weights, imitation, width)
        self.updates.fill_(self.critic_optimizer.steps)
        if self.critic_optimizer.steps % self.arguments.policy_delay == 0:
            metrics |= self._learn_actor(batch, targets, weights, imitation)
            self.target_actor.follow()
            self.target_critics.follow()
        return priorities, metrics

    def _learn_actor(
        self, batch: Transitions, targets: Tensor, weights: Tensor, imitation: Tensor | None
    ) -> dict[str, Tensor]:
        network, squash = self.actor
        unbounded: Tensor = network(batch.obs)
        excess = (unbounded.abs() - FREE_RANGE).relu().square().mean(dim=1)
        amounts = squash(unbounded)
        values = self.critics.first_value(batch.obs, self.critics.complete(batch.obs, amounts))
        loss = weighted_mean(SATURATION_COST * excess - values, weights)
        cloning = cloning_loss(amounts, batch.action, targets, imitation)
        self.actor_optimizer.descend(sum(cloning.values(), loss))
        return {"actor_loss": loss, **cloning}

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
