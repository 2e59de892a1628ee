"""The fused twin of `TwinCritics`, with their optimizer and their target networks."""

import numpy as np

from replayflow.pipeline.agents.actor_critic import ActorCritic
from replayflow.pipeline.agents.fused.agent import Columns
from replayflow.pipeline.agents.fused.layers import Floats
from replayflow.pipeline.agents.fused.network import Network, TargetParameters, TrainedParameters
from replayflow.pipeline.agents.fused.value_heads import FusedHead, fused_head
from replayflow.pipeline.agents.losses import pessimistic_value


class Critic:
    """One critic's network, read through the value head."""

    def __init__(self, network: Network, head: FusedHead) -> None:
        self.network, self._head = network, head

    def __call__(self, inputs: Floats) -> Floats:
        """The values, as (batch,), of `inputs` that have the observation and then the action."""
        self._outputs = self.network(inputs)
        return self._head.expected(self._outputs)

    def action_gradient(self, of_values: Floats, action_size: int) -> Floats:
        """The gradient with respect to its last call's action, given that of the values."""
        of_outputs = self._head.expected_backward(self._outputs, of_values)
        return self.network.input_gradient(of_outputs, action_size)


class FusedCritics:
    """Both critics of a TD3 or SAC agent."""

    def __init__(self, agent: ActorCritic) -> None:
        online, target = agent.critics, agent.target_critics.network
        self._head = head = fused_head(online.head)
        self._trained = TrainedParameters(agent.critic_optimizer)
        self.target_parameters = TargetParameters(agent.target_critics, self._trained)
        self.first, self.second = (
            Critic(self._trained.network(one), head) for one in (online.first, online.second)
        )
        self._targets = [
            Critic(self.target_parameters.network(one), head)
            for one in (target.first, target.second)
        ]

    def target_value(self, obs: Floats, action: Floats, pessimism: float = 1) -> Floats:
        """The pessimistic value of `action` under the target networks, as (batch,)."""
        inputs, (first, second) = np.concatenate((obs, action)), self._targets
        values: Floats = pessimistic_value(first(inputs), second(inputs), pessimism)
        return values

    def priorities(self, batch: Columns, targets: Floats) -> Floats:
        """Each sample's priority, given its TD target."""
        return self._head.priorities(self._outputs(batch), targets)

    def learn(
        self, batch: Columns, targets: Floats, weights: Floats, priorities: Floats
    ) -> dict[str, float]:
        """Updates both critics towards `targets`. It fills `priorities`, and returns metrics."""
        values = self._head.expected(outputs := self._outputs(batch))
        q_mean = float(values.sum()) / values.size
        loss, of_outputs = self._head.loss(outputs, targets, weights, priorities)
        self.first.network.backward(of_outputs[0])
        self.second.network.backward(of_outputs[1])
        self._trained.descend()
        return {"loss": loss, "q_mean": q_mean}

    def _outputs(self, batch: Columns) -> Floats:
        """Both critics' outputs for the batch's actions, as (2, head.size, batch)."""
        inputs = np.concatenate((batch.obs, batch.action))
        both = np.concatenate((self.first.network(inputs), self.second.network(inputs)))
        return both.reshape(2, self._head.size, -1)
