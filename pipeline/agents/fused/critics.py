"""The fused twin of `TwinCritics`, with their optimizer and targets."""

import numpy as np

from replayflow.pipeline.agents.fused import kernels
from replayflow.pipeline.agents.fused.agent import Columns
from replayflow.pipeline.agents.fused.kernels import Floats
from replayflow.pipeline.agents.fused.network import Learned, TargetParameters
from replayflow.pipeline.agents.losses import pessimistic_value
from replayflow.pipeline.agents.sac import SAC
from replayflow.pipeline.agents.td3 import TD3


class FusedCritics:
    def __init__(self, agent: TD3 | SAC) -> None:
        self._learned = learned = Learned(agent.critic_optimizer)
        self.follower = follower = TargetParameters(agent.target_critics, learned)
        self._huber_width = agent.arguments.huber_width
        online, target = agent.critics, agent.target_critics.network
        self.first, self.second = learned.network(online.first), learned.network(online.second)
        self._targets = [follower.network(target.get_submodule(n)) for n in ("first", "second")]

    def __call__(self, obs: Floats, action: Floats) -> Floats:
        """Both values, as (2, batch)."""
        inputs = np.concatenate((obs, action))
        return np.concatenate((self.first(inputs), self.second(inputs)))

    def target_value(self, obs: Floats, action: Floats, pessimism: float = 1) -> Floats:
        inputs, (first, second) = np.concatenate((obs, action)), self._targets
        return np.ravel(pessimistic_value(first(inputs), second(inputs), pessimism))

    def learn(
        self, batch: Columns, targets: Floats, weights: Floats, priorities: Floats
    ) -> dict[str, float]:
        slopes = self(batch.obs, batch.action)
        q_mean = float(slopes.sum()) / slopes.size
        loss = kernels.huber_slopes(slopes, targets, weights, priorities, self._huber_width)
        self.first.backward(slopes[:1])
        self.second.backward(slopes[1:])
        self._learned.descend()
        return {"loss": loss, "q_mean": q_mean}
