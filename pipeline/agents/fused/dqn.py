"""The fused twin of `DQN`."""

import math
from typing import NamedTuple

import numpy as np
import torch

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.agents.dqn import DQN
from replayflow.pipeline.agents.fused.agent import FusedAgent, Results, add_metrics
from replayflow.pipeline.agents.fused.batches import Portion, TransitionStack, as_columns, copy_into
from replayflow.pipeline.agents.fused.choices import Choices, fused_choices
from replayflow.pipeline.agents.fused.compiler import (
    Indices,
    Mask,
    Matrix,
    Vector,
    kernel,
    with_compiled_methods,
)
from replayflow.pipeline.agents.fused.imitation import conservative_loss
from replayflow.pipeline.agents.fused.parameters import (
    FusedAdam,
    Parameters,
    Progress,
    descend,
    follow,
)
from replayflow.pipeline.agents.fused.q_networks import ChoiceQ, fused_q
from replayflow.pipeline.agents.fused.sets import MemberQ
from replayflow.pipeline.agents.fused.team import Team, Teammate, portion_of
from replayflow.pipeline.agents.fused.value_heads import FusedHead, fused_head


@with_compiled_methods
class QLearning(NamedTuple):
    """The arithmetic of double DQN."""

    trained: Parameters
    q: ChoiceQ | MemberQ
    choices: Choices
    head: FusedHead

    def actions(
        self, obs: Matrix, legal: Mask, exploration: Vector, draws: Vector, room: Vector
    ) -> Indices:
        """The epsilon-greedy actions, as (elements, samples), given a row of `obs` for each sample.

        `draws` are uniform: a score for each sample's choices, then one for each of its elements.
        Without them, the actions are greedy.
        """
        actions, samples = self.greedy(as_columns(obs), legal, room), len(obs)
        if len(draws):
            scores, chances = draws[: -actions.size], draws[-actions.size :].reshape((samples, -1))
            random = self.choices.best(as_columns(scores.reshape((samples, -1))), legal)
            for element in range(len(actions)):
                for i in range(samples):
                    if chances[i, element] < exploration[i]:
                        actions[element, i] = random[element, i]
        return actions

    def first_priorities(self, stack: TransitionStack, room: Vector) -> Vector:
        """The priorities of the stack's first batch."""
        portion = stack.part(0, slice(0, stack.reward.shape[1]))
        targets = self.double_q_targets(portion, room)
        by_choice = self.q.evaluate(self.trained.values, portion.obs, room).by_choice
        return self.head.priority(self.choices.of_action(by_choice, portion.action), targets)

    def learn(
        self,
        teammate: Teammate,
        rooms: Matrix,
        stack: TransitionStack,
        results: Results,
        progress: Progress,
    ) -> None:
        """Does one teammate's part of an update from each batch."""
        (batches, size), portions = stack.reward.shape, teammate.portions
        for batch in range(batches):
            while teammate.take_next_portion():
                portion = teammate.held_portion()
                rows = portion_of(size, portion, portions)
                gradient = self.trained.gradients[portion]
                priorities, metrics = self.q_gradient(stack.part(batch, rows), rooms[0], gradient)
                copy_into(priorities, results.priorities[batch][rows])
                add_metrics(results.sums[portion], metrics)
            while teammate.take_next_portion():
                portion = teammate.held_portion()
                descend(self.trained, portion, portions, progress.lr, progress.steps + batch + 1)
                follow(self.trained, portion, portions)

    def q_gradient(
        self, portion: Portion, room: Vector, gradient: Vector
    ) -> tuple[Vector, tuple[float, float, float]]:
        """Fills `gradient`, and returns the priorities and the portion's part of each metric."""
        head, choices, targets = self.head, self.choices, self.double_q_targets(portion, room)
        forward = self.q.evaluate(self.trained.values, portion.obs, room)
        by_choice = forward.by_choice
        outputs = choices.of_action(by_choice, portion.action)
        loss, of_outputs = head.loss(outputs, targets, portion.weights)
        conservatism, of_by_choice = 0.0, np.zeros(by_choice.shape, np.float32)
        if len(portion.imitation):
            values = head.expected(by_choice).reshape((-1, len(targets)))
            conservatism, of_values = conservative_loss(values, portion, choices.edges)
            of_by_choice = head.expected_backward(by_choice, of_values.ravel())
        choices.of_action_backward(of_outputs, portion.action, of_by_choice)
        forward.propagate(of_by_choice, gradient)
        q_mean = portion.share * float(head.expected(outputs).sum())
        return head.priority(outputs, targets), (loss, q_mean, conservatism)

    def double_q_targets(self, portion: Portion, room: Vector) -> Vector:
        """The TD targets: the online network chooses the next action, and the target values it."""
        best = self.greedy(portion.next_obs, portion.next_legal, room)
        by_choice = self.q.evaluate(self.trained.target, portion.next_obs, room).by_choice
        next_values = self.head.expected(self.choices.of_action(by_choice, best))
        return portion.reward + portion.discount * next_values

    def greedy(self, obs: Matrix, legal: Mask, room: Vector) -> Indices:
        """The legal actions of the highest value."""
        values = self.head.expected(self.q.evaluate(self.trained.values, obs, room).by_choice)
        # Every comparison with a NaN is false, so even a forbidden choice could come out best.
        if not math.isfinite(values.sum()):
            raise FloatingPointError("an action's value")
        return self.choices.best(values.reshape((-1, obs.shape[1])), legal)


class FusedDQN(FusedAgent):
    """Draws DQN's random numbers, and calls the kernels of `QLearning`."""

    def __init__(self, agent: DQN, team: Team) -> None:
        self._optimizer = optimizer = FusedAdam(agent.optimizer, agent.target, team.threads)
        sizes = agent.spec.choices
        self._draws_to_act = sum(sizes) + len(sizes)
        choices = fused_choices(sizes, agent.head.size, agent.arguments.dueling)
        q = fused_q(agent, optimizer, choices)
        super().__init__(team, [q.network])
        twin = QLearning(optimizer.parameters, q, choices, fused_head(agent.head))
        self._actions = kernel(twin.actions)
        self._priorities, self._learn = kernel(twin.first_priorities), kernel(twin.learn)

    def act(self, obs: Matrix, legal: Mask, exploration: Vector | None) -> Indices:
        if exploration is None:
            exploration = draws = np.empty(0, np.float32)
        else:
            draws = torch.rand(len(obs) * self._draws_to_act, dtype=torch.float32).numpy()
        return self._actions(obs, legal, exploration, draws, self._room(len(obs))).T

    def priorities(self, batch: TransitionStack) -> Vector:
        return self._priorities(batch, self._room(batch.reward.size))

    def start_learning(self, stack: TransitionStack) -> Learning:
        names = ["loss", "q_mean", "conservative_loss"]
        updates = len(stack.reward)
        wait = self._start(self._learn, stack, len(names), self._optimizer.advance(updates))

        def finish() -> tuple[Matrix, dict[str, float]]:
            priorities, sums = wait()
            reported = names if stack.imitation.size else names[:-1]
            return priorities, {
                n: total / updates for n, total in zip(reported, sums, strict=False)
            }

        return finish
