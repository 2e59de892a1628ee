"""The fused twin of `TwinCritics`, with their target networks."""

from typing import NamedTuple

import numpy as np

from replayflow.pipeline.agents.fused.batches import Portion, copy_into, times
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, helper, with_compiled_methods
from replayflow.pipeline.agents.fused.network import Network, Pass
from replayflow.pipeline.agents.fused.value_heads import FusedHead


@with_compiled_methods
class Critics(NamedTuple):
    """Both critics of a TD3 or SAC agent. Their inputs are an observation and then an action."""

    first: Network
    second: Network
    first_target: Network
    second_target: Network
    head: FusedHead

    def target_values(self, inputs: Matrix, room: Vector) -> tuple[Vector, Vector]:
        """Each target network's values."""
        first = self.head.expected(self.first_target.forward(inputs, room).outputs)
        return first, self.head.expected(self.second_target.forward(inputs, room).outputs)

    def mean_priority(self, portion: Portion, targets: Vector, room: Vector) -> Vector:
        """The mean of the two critics' priorities."""
        inputs, total = joined(portion.obs, portion.action), np.zeros(len(targets), np.float32)
        for critic in (self.first, self.second):
            total = total + self.head.priority(critic.forward(inputs, room).outputs, targets)
        return times(total, 0.5)

    def critic_gradient(
        self, portion: Portion, targets: Vector, room: Vector, gradient: Vector
    ) -> tuple[Vector, tuple[float, float]]:
        """Fills `gradient`, and returns the priorities and the portion's part of each metric."""
        inputs, weights = joined(portion.obs, portion.action), times(portion.weights, 0.5)
        total, loss, q_mean = np.zeros(len(targets), np.float32), 0.0, 0.0
        for critic in (self.first, self.second):
            forward = critic.forward(inputs, room)
            own_loss, of_outputs = self.head.loss(forward.outputs, targets, weights)
            forward.backward(of_outputs, gradient, 0)
            total = total + self.head.priority(forward.outputs, targets)
            loss += own_loss
            q_mean += portion.share / 2 * float(self.head.expected(forward.outputs).sum())
        return times(total, 0.5), (loss, q_mean)

    def action_gradient(self, forward: Pass, of_values: Vector, action_size: int) -> Matrix:
        """The gradient of the action in one critic's pass, given that of its values."""
        of_outputs = self.head.expected_backward(forward.outputs, of_values)
        return forward.backward(of_outputs, of_values[:0], action_size)


@helper
def joined(obs: Matrix, action: Matrix) -> Matrix:
    """A critic's inputs."""
    inputs = np.empty((len(obs) + len(action), obs.shape[1]), np.float32)
    copy_into(obs.ravel(), inputs.ravel())
    copy_into(action.ravel(), inputs[len(obs) :].ravel())
    return inputs
