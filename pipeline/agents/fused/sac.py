"""The fused twin of `SAC`."""

import math
from typing import NamedTuple

import numpy as np

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.agents.fused.actor_critic import FusedActorCritic
from replayflow.pipeline.agents.fused.batches import Portion, TransitionStack, times
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, helper, with_compiled_methods
from replayflow.pipeline.agents.fused.critics import Critics, joined
from replayflow.pipeline.agents.fused.imitation import cloning_loss
from replayflow.pipeline.agents.fused.network import Network
from replayflow.pipeline.agents.fused.parameters import FusedAdam
from replayflow.pipeline.agents.fused.team import Team
from replayflow.pipeline.agents.losses import pessimistic_value
from replayflow.pipeline.agents.sac import LOG_STD_RANGE, SAC

_LOG_DENSITY_OFFSET = -0.5 * math.log(2 * math.pi) - 2 * math.log(2)

helper(pessimistic_value)


@with_compiled_methods
class SoftPolicy(NamedTuple):
    """SAC's squashed Gaussian policy. Its actor's outputs are the means, and then the log stds."""

    actor: Network
    log_temperature: Vector
    """A view of the last of the actor's parameters."""
    target_entropy: Vector
    """One number, which is set before each stack of updates."""
    pessimism: float

    def action_for(self, obs: Matrix, noise: Matrix, room: Vector) -> Matrix:
        return _squashed_gaussian(self.actor.forward(obs, room).outputs, noise)[0]

    def next_values(self, critics: Critics, obs: Matrix, noise: Matrix, room: Vector) -> Vector:
        """The pessimistic value of a drawn action, plus its entropy bonus."""
        action, log_prob, _ = _squashed_gaussian(self.actor.forward(obs, room).outputs, noise)
        first, second = critics.target_values(joined(obs, action), room)
        temperature, values = math.exp(self.log_temperature[0]), np.empty(len(first), np.float32)
        for i in range(len(values)):
            value = pessimistic_value(first[i], second[i], self.pessimism)
            values[i] = value - temperature * log_prob[i]
        return values

    def actor_gradient(
        self,
        critics: Critics,
        portion: Portion,
        noise: Matrix,
        target_size: float,
        rooms: Matrix,
        gradient: Vector,
    ) -> tuple[float, ...]:
        forward, (size, samples) = self.actor.forward(portion.obs, rooms[0]), noise.shape
        action, log_prob, deviation = _squashed_gaussian(forward.outputs, noise)
        values, of_action = _mean_value(critics, portion, action, rooms[1])
        cloning, of_cloning = cloning_loss(forward.outputs[:size], portion, target_size)
        temperature = math.exp(self.log_temperature[0])
        of_outputs = np.empty(forward.outputs.shape, np.float32)
        loss = shortfall = entropy = 0.0
        for i in range(samples):
            weight = portion.weights[i]
            loss += weight * (temperature * log_prob[i] - values[i])
            shortfall += weight * (log_prob[i] + self.target_entropy[0])
            entropy -= portion.share * log_prob[i]
            of_log_prob = weight * temperature
            for element in range(size):
                own = action[element, i]
                # The derivative of -log(1 - tanh^2) is 2 tanh.
                of_raw = of_action[element, i] * (1 - own * own) + 2 * of_log_prob * own
                is_free = LOG_STD_RANGE[0] <= forward.outputs[size + element, i] <= LOG_STD_RANGE[1]
                of_log_std = of_raw * deviation[element, i] - of_log_prob
                of_outputs[element, i] = of_raw + of_cloning[element, i]
                of_outputs[size + element, i] = of_log_std if is_free else 0.0
        forward.backward(of_outputs, gradient, 0)
        gradient[-1] = -shortfall
        return loss, entropy, temperature * portion.share * samples, cloning


@helper
def _squashed_gaussian(outputs: Matrix, noise: Matrix) -> tuple[Matrix, Vector, Matrix]:
    """The action `tanh(mean + deviation)`, its log density, and that deviation."""
    size, samples = noise.shape
    action, deviation = np.empty(noise.shape, np.float32), np.empty(noise.shape, np.float32)
    log_prob = np.zeros(samples, np.float32)
    for element in range(size):
        for i in range(samples):
            log_std = min(max(outputs[size + element, i], LOG_STD_RANGE[0]), LOG_STD_RANGE[1])
            deviation[element, i] = math.exp(log_std) * noise[element, i]
            raw = outputs[element, i] + deviation[element, i]
            # One exponential gives both tanh and log(1 - tanh^2), which so stays finite.
            decay = math.exp(-2 * abs(raw))
            action[element, i] = math.copysign((1 - decay) / (1 + decay), raw)
            gaussian = _LOG_DENSITY_OFFSET - 0.5 * noise[element, i] ** 2 - log_std
            log_prob[i] += gaussian + 2 * (abs(raw) + math.log(1 + decay))
    return action, log_prob, deviation


@helper
def _mean_value(
    critics: Critics, portion: Portion, action: Matrix, room: Vector
) -> tuple[Vector, Matrix]:
    """The mean of the critics' values of `action`, and the gradient of minus its weighted mean."""
    inputs, of_values = joined(portion.obs, action), times(portion.weights, -0.5)
    total, of_action = np.zeros(len(of_values), np.float32), np.zeros(action.shape, np.float32)
    for critic in (critics.first, critics.second):
        forward = critic.forward(inputs, room)
        total = total + critics.head.expected(forward.outputs)
        of_action = of_action + critics.action_gradient(forward, of_values, len(action))
    return times(total, 0.5), of_action


class FusedSAC(FusedActorCritic):
    """Soft actor-critic."""

    is_stochastic, actor_metrics = True, ("actor_loss", "entropy", "temperature", "cloning_loss")

    def __init__(self, agent: SAC, team: Team) -> None:
        actor = FusedAdam(agent.actor_optimizer, None, team.threads)
        self._agent, self._target_entropy = agent, np.zeros(1, np.float32)
        policy = SoftPolicy(
            actor.network(agent.actor),
            actor.parameters.values[-1:],
            self._target_entropy,
            agent.arguments.pessimism,
        )
        super().__init__(agent, team, policy, actor, agent.arguments.actor_every)

    def start_learning(self, stack: TransitionStack) -> Learning:
        self._target_entropy[0] = self._agent.target_entropy
        return super().start_learning(stack)
