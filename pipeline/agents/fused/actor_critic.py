"""The fused twin of `ActorCritic`: the order of an update, which TD3 and SAC share."""

import itertools
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch

from replayflow.pipeline.agents.actor_critic import ActorCritic
from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.agents.fused.agent import FusedAgent, Results, add_metrics
from replayflow.pipeline.agents.fused.batches import (
    Portion,
    TransitionStack,
    as_columns,
    clipped,
    copy_into,
)
from replayflow.pipeline.agents.fused.compiler import (
    Cube,
    Mask,
    Matrix,
    Vector,
    kernel,
    with_compiled_methods,
)
from replayflow.pipeline.agents.fused.critics import Critics
from replayflow.pipeline.agents.fused.network import Network
from replayflow.pipeline.agents.fused.parameters import (
    FusedAdam,
    Parameters,
    Progress,
    descend,
    follow,
)
from replayflow.pipeline.agents.fused.team import Team, Teammate, portion_of
from replayflow.pipeline.agents.fused.value_heads import fused_head

_CRITIC_METRICS = ("loss", "q_mean")


class FusedPolicy(Protocol):
    """The part of an agent's arithmetic that its actor does. `noise` is standard normal."""

    @property
    def actor(self) -> Network:
        """The actor's network."""

    def action_for(self, obs: Matrix, noise: Matrix, room: Vector) -> Matrix:
        """Its own actions, which are the greedy ones where `noise` is 0."""

    def next_values(self, critics: Critics, obs: Matrix, noise: Matrix, room: Vector) -> Vector:
        """The values that TD targets bootstrap from."""

    def actor_gradient(
        self,
        critics: Critics,
        portion: Portion,
        noise: Matrix,
        target_size: float,
        rooms: Matrix,
        gradient: Vector,
    ) -> tuple[float, ...]:
        """Fills the actor's `gradient`, and returns the portion's part of each metric."""


class Acting(NamedTuple):
    """All that acting needs. Each array that a kernel is given adds to the cost of calling it."""

    policy: FusedPolicy

    def actions(self, obs: Matrix, noise: Cube, exploration: Vector, room: Vector) -> Matrix:
        """The policy's actions from the first draw, with the second on top as their exploration."""
        actions = as_columns(self.policy.action_for(as_columns(obs), as_columns(noise[0]), room))
        for i in range(len(actions)):
            for element in range(actions.shape[1]):
                perturbed = actions[i, element] + exploration[i] * noise[1, i, element]
                actions[i, element] = clipped(perturbed, 1.0)
        return actions


@with_compiled_methods
class ActorCriticLearning(NamedTuple):
    """The arithmetic of an agent with twin critics. Here `noise` is (draws, samples, elements)."""

    policy: FusedPolicy
    critics: Critics
    of_actor: Parameters
    of_critics: Parameters
    actor_every: int

    def first_priorities(self, stack: TransitionStack, noise: Cube, room: Vector) -> Vector:
        """The priorities of the stack's first batch."""
        portion = stack.part(0, slice(0, stack.reward.shape[1]))
        return self.critics.mean_priority(portion, self.td_targets(portion, noise[0], room), room)

    def learn(
        self,
        teammate: Teammate,
        rooms: Matrix,
        stack: TransitionStack,
        results: Results,
        noise: Cube,
        targets: Vector,
        critics: Progress,
        actor: Progress,
    ) -> None:
        """Does one teammate's part of an update from each batch. All teammates share `targets`.

        `noise` has two draws for each batch: that of its targets, and that of its actor's update.
        """
        (batches, size), portions, actor_step = stack.reward.shape, teammate.portions, actor.steps
        for batch in range(batches):
            step = critics.steps + batch + 1
            is_actor_due = step % self.actor_every == 0
            while teammate.take_next_portion():
                portion = teammate.held_portion()
                rows = portion_of(size, portion, portions)
                gradient = self.of_critics.gradients[portion]
                part = stack.part(batch, rows)
                copy_into(self.td_targets(part, noise[2 * batch][rows], rooms[0]), targets[rows])
                priorities, metrics = self.critics.critic_gradient(
                    part, targets[rows], rooms[0], gradient
                )
                copy_into(priorities, results.priorities[batch][rows])
                add_metrics(results.sums[portion], metrics)
            while teammate.take_next_portion():
                portion = teammate.held_portion()
                descend(self.of_critics, portion, portions, critics.lr, step)
                if is_actor_due:
                    follow(self.of_critics, portion, portions)
            if not is_actor_due:
                continue
            actor_step += 1
            while teammate.take_next_portion():
                portion = teammate.held_portion()
                rows = portion_of(size, portion, portions)
                gradient = self.of_actor.gradients[portion]
                part, draw = stack.part(batch, rows), as_columns(noise[2 * batch + 1][rows])
                target_size = float(np.abs(targets).sum()) / size
                own = self.policy.actor_gradient(
                    self.critics, part, draw, target_size, rooms, gradient
                )
                add_metrics(results.sums[portion][len(_CRITIC_METRICS) :], own)
            while teammate.take_next_portion():
                portion = teammate.held_portion()
                descend(self.of_actor, portion, portions, actor.lr, actor_step)
                follow(self.of_actor, portion, portions)

    def td_targets(self, portion: Portion, draw: Matrix, room: Vector) -> Vector:
        """The TD targets, given one draw of noise."""
        next_values = self.policy.next_values(
            self.critics, portion.next_obs, as_columns(draw), room
        )
        return portion.reward + portion.discount * next_values


class FusedActorCritic(FusedAgent):
    """Draws an agent's random numbers, and calls the kernels of `ActorCriticLearning`."""

    is_stochastic: ClassVar[bool]
    """Whether the policy draws its own actions."""
    actor_metrics: ClassVar[tuple[str, ...]]
    """The names of what `FusedPolicy.actor_gradient` returns. The last is the cloning loss."""

    def __init__(
        self,
        agent: ActorCritic,
        team: Team,
        policy: FusedPolicy,
        actor: FusedAdam,
        actor_every: int,
    ) -> None:
        """`actor` is the optimizer of `policy`, which has a step for every so many updates."""
        critics = FusedAdam(agent.critic_optimizer, agent.target_critics, team.threads)
        online = [critics.network(agent.critics.first), critics.network(agent.critics.second)]
        super().__init__(team, [policy.actor, *online])
        self._actor, self._critics, self._actor_every = actor, critics, actor_every
        self._action_size = agent.spec.action_size
        first, second = online
        targets = critics.target_of(first), critics.target_of(second)
        pair = Critics(first, second, *targets, fused_head(agent.critics.head))
        twin = ActorCriticLearning(policy, pair, actor.parameters, critics.parameters, actor_every)
        self._actions, self._learn = kernel(Acting(policy).actions), kernel(twin.learn)
        self._priorities = kernel(twin.first_priorities)

    def act(self, obs: Matrix, legal: Mask, exploration: Vector | None) -> Matrix:
        explores = exploration is not None
        noise = self._noise([explores and self.is_stochastic, explores], len(obs))
        scales = np.zeros(len(obs), np.float32) if exploration is None else exploration
        return self._actions(obs, noise, scales, self._room(len(obs)))

    def priorities(self, batch: TransitionStack) -> Vector:
        size = batch.reward.size
        return self._priorities(batch, self._noise([True], size), self._room(size))

    def start_learning(self, stack: TransitionStack) -> Learning:
        updates, size = stack.reward.shape
        critics = self._critics.advance(updates)
        due = [(critics.steps + batch + 1) % self._actor_every == 0 for batch in range(updates)]
        noise = self._noise(
            [n for is_due in due for n in (True, is_due and self.is_stochastic)], size
        )
        counts = dict.fromkeys(_CRITIC_METRICS, updates)
        counts |= dict.fromkeys(self.actor_metrics, sum(due))
        arguments = noise, np.empty(size, np.float32), critics, self._actor.advance(sum(due))
        wait = self._start(self._learn, stack, len(counts), *arguments)
        if not stack.imitation.size:
            counts.popitem()

        def finish() -> tuple[Matrix, dict[str, float]]:
            priorities, sums = wait()
            pairs = zip(counts.items(), sums, strict=False)
            return priorities, {name: total / count for (name, count), total in pairs if count}

        return finish

    def _noise(self, is_drawn: list[bool], samples: int) -> Cube:
        """Standard normal noise for each draw that the torch agent makes, and 0 for the rest."""
        noise = np.zeros((len(is_drawn), samples, self._action_size), np.float32)
        for draw in itertools.compress(noise, is_drawn):
            torch.from_numpy(draw).normal_()
        return noise
