"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from replayflow.pipeline.agents.actor_critic import ActorCritic, critics_for
from replayflow.pipeline.agents.adam import Adam
from replayflow.pipeline.agents.agent import AgentSpec, Metrics
from replayflow.pipeline.agents.arguments import SACArguments
from replayflow.pipeline.agents.imitation import cloning_loss
from replayflow.pipeline.agents.losses import pessimistic_value, td_targets, weighted_mean
from replayflow.pipeline.agents.networks.layers import Target
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.agents.value_heads import value_head

LOG_STD_RANGE = (-5.0, 2.0)


class SAC(ActorCritic):
    """Learns a squashed Gaussian policy that maximizes the return and its own entropy.

    An n-step return holds only the rewards, so entropy enters a target only at the state that it
    bootstraps from. The actor follows the mean of the two critics, whose gradient has less noise
    than that of the lower one. `pessimism` enters only the targets.
    """

    def __init__(self, spec: AgentSpec, **kwargs: Any) -> None:
        super().__init__(spec)
        self.arguments = arguments = SACArguments(**kwargs)
        self.actor = spec.network(2 * spec.action_size)
        self.critics = critics_for(spec, value_head(arguments))
        self.target_critics = Target(self.critics, arguments.target_rate)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(arguments.temperature)))
        self.actor_optimizer = Adam([*self.actor.parameters(), self.log_temperature], spec.lr)
        self.critic_optimizer = Adam(self.critics.parameters(), spec.lr)

    @property
    def target_entropy(self) -> float:
        """The entropy that the temperature is tuned towards now.

        It falls with the learning rate, by `entropy_fall` on that one's way to 0. So a run explores
        widely while it learns fast, and ends with a policy that is precise.
        """
        arguments, cooled = self.arguments, 1 - self.actor_optimizer.lr / self.spec.lr
        first = (
            -self.spec.action_size if arguments.target_entropy is None else arguments.target_entropy
        )
        return first - cooled * arguments.entropy_fall

    def forward(self, obs: Observation) -> Tensor:
        return self.critics.complete(obs, self.actor(obs)[:, : self.spec.action_size].tanh())

    def act(self, obs: Observation, exploration: Tensor) -> Tensor:
        """Returns a draw from the policy, with each instance's own exploration on top."""
        return self._perturbed(self._sample(obs)[0], obs, exploration)

    def rescale_values(self, factor: float) -> None:
        """Rescales the temperature too, since it is what entropy is worth in the unit of reward."""
        super().rescale_values(factor)
        self.log_temperature.data += math.log(factor)

    def learn(
        self, batch: Transitions, weights: Tensor, imitation: Tensor | None = None
    ) -> tuple[Tensor, Metrics]:
        targets = self._targets(batch)
        priorities, metrics = self._learn_critics(batch, targets, weights, imitation)
        if self.critic_optimizer.steps % self.arguments.actor_every == 0:
            metrics |= self._learn_actor(batch, targets, weights, imitation)
            self.target_critics.follow()
        return priorities, metrics

    def _learn_actor(
        self, batch: Transitions, targets: Tensor, weights: Tensor, imitation: Tensor | None
    ) -> dict[str, Tensor]:
        """Updates the actor and the temperature, and returns the metrics."""
        action, log_prob, mean = self._sample(batch.obs)
        temperature = self.log_temperature.detach().exp()
        values = self.critics(batch.obs, action).mean(dim=0)
        loss = weighted_mean(temperature * log_prob - values, weights)
        shortfall = weighted_mean(log_prob.detach() + self.target_entropy, weights)
        # Cloning a draw instead of the mean would shrink the noise, and so raise the temperature.
        cloning = cloning_loss(mean.tanh(), batch.action, targets, imitation)
        self.actor_optimizer.descend(sum(cloning.values(), loss) - self.log_temperature * shortfall)
        return {
            "actor_loss": loss,
            "entropy": -log_prob.mean(),
            "temperature": temperature,
            **cloning,
        }

    @torch.no_grad()
    def _targets(self, batch: Transitions) -> Tensor:
        """Bootstraps from the pessimistic value of a drawn action, plus its entropy bonus."""
        next_action, log_prob, _ = self._sample(batch.next_obs)
        first, second = self.target_critics(batch.next_obs, next_action)
        next_values = pessimistic_value(first, second, self.arguments.pessimism)
        next_values -= self.log_temperature.exp() * log_prob
        return td_targets(batch.reward, batch.discount, next_values)

    def _sample(self, obs: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """Draws an action, and returns it with its log density and the Gaussian's mean."""
        mean, log_std = self.actor(obs).chunk(2, dim=1)
        log_std, noise = log_std.clamp(*LOG_STD_RANGE), torch.randn_like(mean)
        continuous, log_prob = squashed_gaussian(mean, log_std, noise)
        return self.critics.complete(obs, continuous), log_prob, mean


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action `tanh(mean + std * noise)`, and its log density (appendix C of the paper).

    The arguments and the action are (batch, elements), and the log density is (batch,).
    """
    raw = mean + log_std.exp() * noise
    gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std
    # This is log(1 - tanh^2), in a form that stays finite where tanh rounds to 1.
    log_derivative = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), (gaussian - log_derivative).sum(dim=1)
