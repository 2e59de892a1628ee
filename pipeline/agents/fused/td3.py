"""The fused twin of `TD3`."""

import numpy as np

from replayflow.pipeline.agents.fused.actor_critic import FusedCritics
from replayflow.pipeline.agents.fused.agent import (
    Columns,
    FusedAgent,
    Legal,
    clip,
    normal_like,
    with_noise,
)
from replayflow.pipeline.agents.fused.imitation import cloning_loss
from replayflow.pipeline.agents.fused.layers import Floats
from replayflow.pipeline.agents.fused.network import TargetParameters, TrainedParameters
from replayflow.pipeline.agents.td3 import FREE_RANGE, SATURATION_COST, TD3


class FusedTD3(FusedAgent):
    """TD3, with the same penalty on a saturating actor as the torch agent has."""

    def __init__(self, agent: TD3) -> None:
        self._agent, self._critics = agent, FusedCritics(agent)
        self._trained = TrainedParameters(agent.actor_optimizer)
        self._target_parameters = TargetParameters(agent.target_actor, self._trained)
        self._actor = self._trained.network(agent.actor)
        self._target_actor = self._target_parameters.network(agent.target_actor)
        self._updates = agent.updates.view(1).numpy()

    def greedy(self, obs: Floats, legal: Legal) -> Floats:
        return np.tanh(self._actor(obs))

    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> Floats:
        return with_noise(self.greedy(obs, legal), exploration)

    def priorities(self, batch: Columns) -> Floats:
        return self._critics.priorities(batch, self._targets(batch))

    def learn(
        self, batch: Columns, priorities: Floats, weights: Floats, imitation: Floats | None = None
    ) -> dict[str, float]:
        targets = self._targets(batch)
        metrics = self._critics.learn(batch, targets, weights, priorities)
        self._updates[0] = steps = self._agent.critic_optimizer.steps
        if steps % self._agent.arguments.policy_delay == 0:
            metrics |= self._learn_actor(batch, targets, weights / len(weights), imitation)
            self._target_parameters.follow()
            self._critics.target_parameters.follow()
        return metrics

    def _learn_actor(
        self, batch: Columns, targets: Floats, shares: Floats, imitation: Floats | None
    ) -> dict[str, float]:
        """Updates the actor. `shares` are the importance weights divided by the batch size."""
        unbounded, critic = self._actor(batch.obs), self._critics.first
        action = np.tanh(unbounded)
        values = critic(np.concatenate((batch.obs, action)))
        of_action = critic.action_gradient(-shares, len(action))
        excess = unbounded - clip(unbounded, FREE_RANGE)
        losses = SATURATION_COST * (excess * excess).mean(axis=0) - values
        metrics = {"actor_loss": float(shares @ losses)}
        if imitation is not None:
            metrics["cloning_loss"], of_cloning = cloning_loss(
                action, batch.action, targets, imitation
            )
            of_action += of_cloning
        of_excess = 2 * SATURATION_COST / len(action) * shares * excess
        self._actor.backward(of_action * (1 - action * action) + of_excess)
        self._trained.descend()
        return metrics

    def _targets(self, batch: Columns) -> Floats:
        arguments = self._agent.arguments
        noise = clip(normal_like(batch.action) * arguments.target_noise, arguments.noise_clip)
        next_action = clip(np.tanh(self._target_actor(batch.next_obs)) + noise, 1)
        next_values = self._critics.target_value(batch.next_obs, next_action)
        return batch.reward + batch.discount * next_values
