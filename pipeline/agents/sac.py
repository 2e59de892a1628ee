"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replayflow.pipeline.agents.actor_critic import ActorCritic
from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import AgentSpec, Metrics, Observation, Transitions
from replayflow.pipeline.agents.arguments import SACArguments
from replayflow.pipeline.agents.imitation import cloning_loss
from replayflow.pipeline.agents.losses import pessimistic_value, td_errors, weighted_mean
from replayflow.pipeline.agents.networks.critics import critics_for
from replayflow.pipeline.agents.networks.layers import Target

LOG_STD_RANGE = (-5.0, 2.0)


class SAC(ActorCritic):
    """An n-step return holds only the rewards: entropy enters at the bootstrapped state alone."""

    def __init__(self, spec: AgentSpec, **kwargs: Any) -> None:
        super().__init__(spec)
        self.arguments = arguments = SACArguments(**kwargs)
        wanted = arguments.target_entropy
        self.target_entropy = -spec.action_size if wanted is None else wanted
        self.actor = spec.network(2 * spec.action_size)
        self.critics = critics_for(spec)
        self.target_critics = Target(self.critics, arguments.target_rate)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(arguments.temperature)))
        self.actor_optimizer = Adam([*self.actor.parameters(), self.log_temperature], spec.lr)
        self.critic_optimizer = Adam(self.critics.parameters(), spec.lr)

    def forward(self, obs: Observation) -> Tensor:
        return self.critics.complete(obs, self.actor(obs)[:, : self.spec.action_size].tanh())

    def act(self, obs: Observation, exploration: Tensor) -> Tensor:
        """A draw from the policy, with the instance's own noise on top."""
        return self._perturbed(self._sample(obs)[0], obs, exploration)

    def rescale_values(self, factor: float) -> None:
        """Also the temperature, which is what entropy is worth in the unit of reward."""
        super().rescale_values(factor)
        self.log_temperature.data += math.log(factor)

    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        width = self.arguments.huber_width
        priorities, targets, metrics = self._learn_critics(batch, weights, imitation, width)
        if self.critic_optimizer.steps % self.arguments.actor_every == 0:
            metrics |= self._learn_actor(batch, targets, weights, imitation)
            self.target_critics.follow()
        return priorities, metrics

    def _learn_actor(
        self, batch: Transitions, targets: Tensor, weights: Tensor, imitation: Tensor | None
    ) -> dict[str, Tensor]:
        action, log_prob, mean = self._sample(batch.obs)
        temperature = self.log_temperature.detach().exp()
        values = self.critics(batch.obs, action).amin(dim=0)
        loss = weighted_mean(temperature * log_prob - values, weights)
        shortfall = weighted_mean(log_prob.detach() + self.target_entropy, weights)
        # On a draw, it would shrink the noise, and the temperature would rise against it.
        cloning = cloning_loss(mean.tanh(), batch.action, targets, imitation)
        self.actor_optimizer.descend(sum(cloning.values(), loss) - self.log_temperature * shortfall)
        return {
            "actor_loss": loss,
            "entropy": -log_prob.mean(),
            "temperature": temperature,
            **cloning,
        }

    def _errors(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """The TD errors, and the values that have them."""
        with torch.no_grad():
            next_action, log_prob, _ = self._sample(batch.next_obs)
            first, second = self.target_critics(batch.next_obs, next_action)
            next_values = pessimistic_value(first, second, self.arguments.pessimism)
            next_values -= self.log_temperature.exp() * log_prob
        values = self.critics(batch.obs, batch.action)
        return td_errors(values, batch.reward, batch.discount, next_values), values

    def _sample(self, obs: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """An action, its log density, and the mean that it was drawn around."""
        mean, log_std = self.actor(obs).chunk(2, dim=1)
        log_std, noise = log_std.clamp(*LOG_STD_RANGE), torch.randn_like(mean)
        amounts, log_prob = squashed_gaussian(mean, log_std, noise)
        return self.critics.complete(obs, amounts), log_prob, mean


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std * noise), and its log density (appendix C of the paper)."""
    raw = mean + log_std.exp() * noise
    gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
    # log(1 - tanh^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), (gaussian - log_slope).sum(dim=1)
