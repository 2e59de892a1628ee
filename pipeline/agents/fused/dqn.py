"""The fused twin of `DQN`."""

import numpy as np
import torch

from pipeline.agents.dqn import DQN
from pipeline.agents.fused import kernels
from pipeline.agents.fused.agent import Columns, FusedAgent, Legal
from pipeline.agents.fused.kernels import Floats, Integers
from pipeline.agents.fused.network import Follower, Learned


class FusedDQN(FusedAgent):
    def __init__(self, agent: DQN) -> None:
        self._learned = Learned(agent.optimizer)
        self._follower = Follower(agent.target, self._learned)
        self._q, self._target = self._learned.network(agent.q), self._follower.network(agent.target)
        self._choices, self._dueling = agent.spec.action_size, int(agent.dueling)

    def greedy(self, obs: Floats, legal: Legal) -> Integers:
        return _best(self._q(obs)[self._dueling :], legal)

    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> Integers:
        random = _best(torch.rand(len(exploration), self._choices).numpy().T, legal)
        explores = torch.rand(len(exploration)).numpy() < exploration
        return np.where(explores, random, self.greedy(obs, legal))

    def errors(self, batch: Columns) -> Floats:
        return self._targets(batch) - self._value(self._q(batch.obs), batch.action)

    def learn(self, batch: Columns, weights: Floats, priorities: Floats) -> float:
        targets, outputs = self._targets(batch), self._q(batch.obs)
        slopes = self._value(outputs, batch.action)
        loss = kernels.huber_slopes(slopes, targets, weights, priorities)
        self._q.backward(kernels.action_value_backward(slopes, batch.action, *self._head))
        self._learned.descend()
        self._follower.follow()
        return loss

    @property
    def _head(self) -> tuple[int, int]:
        return self._choices, self._dueling

    def _targets(self, batch: Columns) -> Floats:
        best = self.greedy(batch.next_obs, batch.next_legal)
        next_values: Floats = self._value(self._target(batch.next_obs), best)[0]
        return batch.reward + batch.discount * next_values

    def _value(self, outputs: Floats, action: Integers) -> Floats:
        return kernels.action_value(outputs, action, *self._head)


def _best(values: Floats, legal: Legal) -> Integers:
    return np.asarray((values if legal is None else np.where(legal, values, -np.inf)).argmax(0))
