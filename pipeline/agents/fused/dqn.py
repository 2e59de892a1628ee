"""The fused twin of `DQN`."""

import math

import numpy as np
import torch

from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.agents.fused import kernels
from replayflow.pipeline.agents.fused.agent import Columns, FusedAgent, Legal
from replayflow.pipeline.agents.fused.imitation import conservative
from replayflow.pipeline.agents.fused.kernels import Floats, Integers
from replayflow.pipeline.agents.fused.network import Learned, TargetParameters
from replayflow.pipeline.agents.networks.layers import Dueling
from replayflow.pipeline.errors import diverged


class FusedDQN(FusedAgent):
    def __init__(self, agent: DQN) -> None:
        self._learned = Learned(agent.optimizer)
        self._follower = TargetParameters(agent.target, self._learned)
        self._q, self._target = self._learned.network(agent.q), self._follower.network(agent.target)
        self._huber_width = agent.arguments.huber_width
        self._choices = np.array(agent.spec.choices)
        factors = Dueling(agent.spec.choices).factors if agent.arguments.dueling else torch.zeros(0)
        self._factors, self._first_choice = factors.numpy(), int(agent.arguments.dueling)

    def greedy(self, obs: Floats, legal: Legal) -> Integers:
        values = self._q(obs)[self._first_choice :]
        if not math.isfinite(values.sum()):  # No choice, masked or not, compares with a NaN.
            raise diverged("an action's value")
        return self._best(values, legal)

    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> Integers:
        scores = torch.rand(len(exploration), int(self._choices.sum())).float().numpy().T
        explores = exploration > torch.rand(len(exploration), len(self._choices)).numpy().T
        return np.where(explores, self._best(scores, legal), self.greedy(obs, legal))

    def errors(self, batch: Columns) -> Floats:
        values = kernels.action_value(self._q(batch.obs), batch.action, self._factors)
        return self._targets(batch) - values

    def learn(
        self, batch: Columns, priorities: Floats, weights: Floats, imitation: Floats | None = None
    ) -> dict[str, float]:
        targets, outputs = self._targets(batch), self._q(batch.obs)
        slopes = kernels.action_value(outputs, batch.action, self._factors)
        q_mean = float(slopes.sum()) / slopes.size
        loss = kernels.huber_slopes(slopes, targets, weights, priorities, self._huber_width)
        metrics = {"loss": loss, "q_mean": q_mean}
        of_outputs = kernels.action_value_backward(
            slopes, batch.action, self._factors, len(outputs)
        )
        if imitation is not None:
            own = slice(self._first_choice, None)
            metrics["conservative_loss"], of_choices = conservative(
                outputs[own], batch.legal, batch.action, self._choices, imitation
            )
            of_outputs[own] += of_choices
        self._q.backward(of_outputs)
        self._learned.descend()
        self._follower.follow()
        return metrics

    def _targets(self, batch: Columns) -> Floats:
        best = self.greedy(batch.next_obs, batch.next_legal)
        next_values: Floats = kernels.action_value(
            self._target(batch.next_obs), best, self._factors
        )
        return batch.reward + batch.discount * next_values.ravel()

    def _best(self, values: Floats, legal: Legal) -> Integers:
        allowed = values if legal is None else np.where(legal, values, -np.inf)
        return kernels.best_indices(np.ascontiguousarray(allowed), self._choices)
