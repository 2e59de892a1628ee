"""The fused twin of `TD3`."""

from typing import NamedTuple

import numpy as np

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.agents.fused.actor_critic import FusedActorCritic
from replayflow.pipeline.agents.fused.batches import Portion, TransitionStack, clipped, times
from replayflow.pipeline.agents.fused.compiler import Matrix, Vector, with_compiled_methods
from replayflow.pipeline.agents.fused.critics import Critics, joined
from replayflow.pipeline.agents.fused.imitation import cloning_loss
from replayflow.pipeline.agents.fused.network import Network
from replayflow.pipeline.agents.fused.parameters import FusedAdam
from replayflow.pipeline.agents.fused.team import Team
from replayflow.pipeline.agents.td3 import FREE_RANGE, SATURATION_COST, TD3


@with_compiled_methods
class DeterministicPolicy(NamedTuple):
    """TD3's policy, with the same penalty on a saturating actor as the torch agent has."""

    actor: Network
    target_actor: Network
    target_noise: float
    noise_clip: float

    def action_for(self, obs: Matrix, noise: Matrix, room: Vector) -> Matrix:
        return np.tanh(self.actor.forward(obs, room).outputs)

    def next_values(self, critics: Critics, obs: Matrix, noise: Matrix, room: Vector) -> Vector:
        """The lower value of the target actor's action, plus clipped noise."""
        action = np.tanh(self.target_actor.forward(obs, room).outputs)
        for element in range(len(action)):
            for i in range(action.shape[1]):
                shift = clipped(self.target_noise * noise[element, i], self.noise_clip)
                action[element, i] = clipped(action[element, i] + shift, 1.0)
        first, second = critics.target_values(joined(obs, action), room)
        return np.minimum(first, second)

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
        unbounded, action = forward.outputs, np.tanh(forward.outputs)
        critic = critics.first.forward(joined(portion.obs, action), rooms[1])
        values = critics.head.expected(critic.outputs)
        of_action = critics.action_gradient(critic, times(portion.weights, -1.0), size)
        cloning, of_unbounded = cloning_loss(unbounded, portion, target_size)
        loss = 0.0
        for i in range(samples):
            loss -= portion.weights[i] * values[i]
            cost = SATURATION_COST * portion.weights[i] / size
            for element in range(size):
                excess = unbounded[element, i] - clipped(unbounded[element, i], FREE_RANGE)
                loss += cost * excess * excess
                through_tanh = of_action[element, i] * (1 - action[element, i] ** 2)
                of_unbounded[element, i] += through_tanh + 2 * cost * excess
        forward.backward(of_unbounded, gradient, 0)
        return loss, cloning


class FusedTD3(FusedActorCritic):
    """TD3."""

    is_stochastic, actor_metrics = False, ("actor_loss", "cloning_loss")

    def __init__(self, agent: TD3, team: Team) -> None:
        actor = FusedAdam(agent.actor_optimizer, agent.target_actor, team.threads)
        online, arguments = actor.network(agent.actor), agent.arguments
        policy = DeterministicPolicy(
            online, actor.target_of(online), arguments.target_noise, arguments.noise_clip
        )
        super().__init__(agent, team, policy, actor, arguments.policy_delay)
        self._agent = agent

    def start_learning(self, stack: TransitionStack) -> Learning:
        learning = super().start_learning(stack)
        self._agent.updates.fill_(self._agent.critic_optimizer.steps)
        return learning
