"""The fused twin of `SAC`."""

import math
from typing import NamedTuple

import numpy as np

from replayflow.pipeline.agents.fused.actor_critic import FusedCritics
from replayflow.pipeline.agents.fused.agent import (
    Columns,
    FusedAgent,
    Legal,
    normal_like,
    with_noise,
)
from replayflow.pipeline.agents.fused.imitation import cloning_loss
from replayflow.pipeline.agents.fused.layers import Floats
from replayflow.pipeline.agents.fused.network import TrainedParameters
from replayflow.pipeline.agents.sac import LOG_STD_RANGE, SAC

_LOG_DENSITY_OFFSET = -0.5 * math.log(2 * math.pi) - 2 * math.log(2)


class _Sample(NamedTuple):
    """A draw from the policy, with what its backward pass needs."""

    action: Floats
    log_prob: Floats
    mean: Floats
    deviation: Floats
    """The noise times its standard deviation, which is added to the mean before the tanh."""
    unclamped: Legal
    """Where the log of the standard deviation is within its range, and so has a gradient."""


class FusedSAC(FusedAgent):
    """Soft actor-critic. The log of its temperature is the last of the actor's parameters."""

    def __init__(self, agent: SAC) -> None:
        self._agent, self._critics = agent, FusedCritics(agent)
        self._trained = TrainedParameters(agent.actor_optimizer)
        self._actor = self._trained.network(agent.actor)
        self._size, self._target_entropy = agent.spec.action_size, agent.target_entropy

    def greedy(self, obs: Floats, legal: Legal) -> Floats:
        return np.tanh(self._actor(obs)[: self._size])

    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> Floats:
        return with_noise(self._sample(obs).action, exploration)

    def priorities(self, batch: Columns) -> Floats:
        return self._critics.priorities(batch, self._targets(batch))

    def learn(
        self, batch: Columns, priorities: Floats, weights: Floats, imitation: Floats | None = None
    ) -> dict[str, float]:
        targets = self._targets(batch)
        metrics = self._critics.learn(batch, targets, weights, priorities)
        if self._agent.critic_optimizer.steps % self._agent.arguments.actor_every == 0:
            metrics |= self._learn_actor(batch, targets, weights / len(weights), imitation)
            self._critics.target_parameters.follow()
        return metrics

    @property
    def _temperature(self) -> float:
        return float(np.exp(self._trained.values[-1]))

    def _learn_actor(
        self, batch: Columns, targets: Floats, shares: Floats, imitation: Floats | None
    ) -> dict[str, float]:
        """Updates the actor. `shares` are the importance weights divided by the batch size."""
        action, log_prob, mean, deviation, unclamped = self._sample(batch.obs)
        critics, inputs = self._critics, np.concatenate((batch.obs, action))
        first, second = critics.first(inputs), critics.second(inputs)
        of_first = np.where(first <= second, -shares, 0)
        of_action = critics.first.action_gradient(of_first, self._size)
        of_action += critics.second.action_gradient(-shares - of_first, self._size)
        temperature = self._temperature
        of_log_prob = temperature * shares
        # The derivative of -log(1 - tanh^2) is 2 tanh.
        of_mean = of_action * (1 - action * action) + 2 * of_log_prob * action
        of_log_std = (of_mean * deviation - of_log_prob) * unclamped
        values, metrics = np.minimum(first, second), {}
        if imitation is not None:
            greedy = np.tanh(mean)
            metrics["cloning_loss"], of_cloning = cloning_loss(
                greedy, batch.action, targets, imitation
            )
            of_mean += of_cloning * (1 - greedy * greedy)
        self._actor.backward(np.concatenate((of_mean, of_log_std)))
        self._trained.gradient[-1] = -shares @ (log_prob + self._target_entropy)
        self._trained.descend()
        return metrics | {
            "actor_loss": float(shares @ (temperature * log_prob - values)),
            "entropy": -float(log_prob.sum()) / len(shares),
            "temperature": temperature,
        }

    def _targets(self, batch: Columns) -> Floats:
        next_action, log_prob, *_ = self._sample(batch.next_obs)
        pessimism = self._agent.arguments.pessimism
        next_values = self._critics.target_value(batch.next_obs, next_action, pessimism)
        return batch.reward + batch.discount * (next_values - self._temperature * log_prob)

    def _sample(self, obs: Floats) -> _Sample:
        outputs, (lowest, highest) = self._actor(obs), LOG_STD_RANGE
        mean, free_log_std = outputs[: self._size], outputs[self._size :]
        log_std, noise = np.minimum(np.maximum(free_log_std, lowest), highest), normal_like(mean)
        deviation = np.exp(log_std) * noise
        raw = mean + deviation
        twice = 2 * np.abs(raw)
        densities = twice + 2 * np.log1p(np.exp(-twice)) - 0.5 * noise * noise - log_std
        log_prob = densities.sum(axis=0) + self._size * _LOG_DENSITY_OFFSET
        return _Sample(np.tanh(raw), log_prob, mean, deviation, log_std == free_log_std)
