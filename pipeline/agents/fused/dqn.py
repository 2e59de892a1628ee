"""The fused twin of `DQN`."""

import math

import numpy as np
import torch

from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.agents.fused import layers as kernels
from replayflow.pipeline.agents.fused.agent import Columns, FusedAgent, Legal
from replayflow.pipeline.agents.fused.imitation import conservative_loss
from replayflow.pipeline.agents.fused.layers import Floats, Integers
from replayflow.pipeline.agents.fused.network import Network, TargetParameters, TrainedParameters
from replayflow.pipeline.agents.fused.value_heads import fused_head
from replayflow.pipeline.agents.networks.layers import ByChoice
from replayflow.pipeline.errors import diverged


class FusedDQN(FusedAgent):
    """Double DQN, over networks whose outputs are (groups, head.size, batch).

    There is a group for each choice, and with dueling one for the state before those.
    """

    def __init__(self, agent: DQN) -> None:
        self._head, dueling = fused_head(agent.head), agent.arguments.dueling
        self._trained = TrainedParameters(agent.optimizer)
        self._target_parameters = TargetParameters(agent.target, self._trained)
        self._q = self._trained.network(agent.q)
        self._target = self._target_parameters.network(agent.target)
        self._choices, self._first_choice = np.array(agent.spec.choices), int(dueling)
        self._factors = ByChoice(agent.spec.choices, agent.head.size, dueling).factors.numpy()
        self._needs_baseline = dueling and not self._head.is_linear

    def greedy(self, obs: Floats, legal: Legal) -> Integers:
        values = self._head.expected(self._by_choice(self._outputs(self._q, obs)))
        # Every comparison with a NaN is false, so even a forbidden choice could come out best.
        if not math.isfinite(values.sum()):
            raise diverged("an action's value")
        return self._best(values, legal)

    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> Integers:
        scores = torch.rand(len(exploration), int(self._choices.sum())).float().numpy().T
        explores = exploration > torch.rand(len(exploration), len(self._choices)).numpy().T
        return np.where(explores, self._best(scores, legal), self.greedy(obs, legal))

    def priorities(self, batch: Columns) -> Floats:
        taken = kernels.of_action(self._outputs(self._q, batch.obs), batch.action, self._factors)
        return self._head.priorities(taken[None], self._targets(batch))

    def learn(
        self, batch: Columns, priorities: Floats, weights: Floats, imitation: Floats | None = None
    ) -> dict[str, float]:
        targets, outputs = self._targets(batch), self._outputs(self._q, batch.obs)
        taken = kernels.of_action(outputs, batch.action, self._factors)
        q_mean = float(self._head.expected(taken).sum()) / len(targets)
        loss, of_taken = self._head.loss(taken[None], targets, weights, priorities)
        metrics = {"loss": loss, "q_mean": q_mean}
        of_outputs = kernels.of_action_backward(
            of_taken[0], batch.action, self._factors, len(outputs)
        )
        if imitation is not None:
            metrics["conservative_loss"] = self._imitate(batch, outputs, imitation, of_outputs)
        self._q.backward(of_outputs.reshape(-1, len(targets)))
        self._trained.descend()
        self._target_parameters.follow()
        return metrics

    def _imitate(
        self, batch: Columns, outputs: Floats, weights: Floats, of_outputs: Floats
    ) -> float:
        """Returns the conservative loss, and adds its gradient to `of_outputs`."""
        by_choice = self._by_choice(outputs)
        loss, of_values = conservative_loss(
            self._head.expected(by_choice), batch.legal, batch.action, self._choices, weights
        )
        of_choices = self._head.expected_backward(by_choice, of_values)
        of_outputs[self._first_choice :] += of_choices
        if self._needs_baseline:
            of_outputs += self._factors[:, None, None] * of_choices.sum(axis=0) / len(self._choices)
        return loss

    def _targets(self, batch: Columns) -> Floats:
        best = self.greedy(batch.next_obs, batch.next_legal)
        outputs = self._outputs(self._target, batch.next_obs)
        next_values = self._head.expected(kernels.of_action(outputs, best, self._factors))
        return batch.reward + batch.discount * next_values

    def _outputs(self, network: Network, obs: Floats) -> Floats:
        return network(obs).reshape(-1, self._head.size, obs.shape[1])

    def _by_choice(self, outputs: Floats) -> Floats:
        """The twin of `ByChoice`. For a linear head, it gives only the advantages."""
        choices = outputs[self._first_choice :]
        if not self._needs_baseline:
            return choices
        return choices + np.tensordot(self._factors, outputs, 1) / len(self._choices)

    def _best(self, values: Floats, legal: Legal) -> Integers:
        """The twin of `Observation.best_action`, from (choices, batch) to (elements, batch)."""
        allowed = values if legal is None else np.where(legal, values, -np.inf)
        return kernels.best_indices(np.ascontiguousarray(allowed), self._choices)
