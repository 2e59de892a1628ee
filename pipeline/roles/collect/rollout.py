"""Chooses actions, and turns the steps that follow into blocks for the replay.

This is the part that a collector and an `Actor` share. It follows the actor of Acme (Hoffman et
al. 2020), and knows neither the simulator nor Redis. Its caller owns the loop:

    for each step:
        action = rollout.choose(obs, behaviour)
        step = carry out the action
        rollout.observe(step)
    send(rollout.take())
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.steps import Episode, Step
from replayflow.pipeline.model.recurrent_state import RecurrentStates
from replayflow.pipeline.progress.gauges import StepGauges
from replayflow.pipeline.progress.metrics import CustomMetrics
from replayflow.pipeline.progress.stopwatch import spending
from replayflow.pipeline.roles.collect.blocks import Block
from replayflow.pipeline.roles.collect.holding import Excursions, RewardSearch
from replayflow.pipeline.rows.adder import Adder
from replayflow.pipeline.spaces.spaces import Observations, Spaces


class ExploringPolicy(Protocol):
    """What a rollout acts with. One that has memory also has the `recall` of a `Model`."""

    def act(self, obs: Observations, exploration: NDArray[np.float32], /) -> Any:
        """Returns an action for each instance, nested as the environment takes it."""


class Behaviour(NamedTuple):
    """How the behaviour policy departs from the greedy one, at one point of a run."""

    exploration: NDArray[np.float32]
    """Each instance's epsilon, or scale of action noise."""
    warming_up: bool
    """Whether the actions are uniformly random, whatever the policy would choose."""
    run_steps: int
    """The steps that the whole run has taken, over which the search for rewards fades out."""


class Rollout:
    """A policy at work in `num_envs` instances, and the experience that it has yet to hand over.

    `choose` and `observe` alternate. `take` may be called between any two steps.
    """

    def __init__(
        self,
        policy: ExploringPolicy,
        spaces: Spaces,
        num_envs: int,
        adder: Adder,
        metrics: CustomMetrics,
        rng: np.random.Generator,
        search_steps: int = 0,
        held_share: float = 0,
    ) -> None:
        """Prepares `num_envs` instances. By default, none of them holds a random action."""
        self._policy, self._spaces, self._num_envs = policy, spaces, num_envs
        self._adder, self._metrics, self._rng = adder, metrics, rng
        self._states = RecurrentStates(spaces.actions)
        self._search = RewardSearch(spaces, num_envs, search_steps, rng)
        self._excursions = Excursions(spaces.actions, num_envs, held_share, rng)
        self._gauges = StepGauges(spaces, num_envs)
        self._exploration: NDArray[np.float32] | None = None
        """That of the last actions chosen, or None if they were the warm-up's."""
        self._env_steps, self._episodes = 0, list[Episode]()

    @property
    def ready_rows(self) -> int:
        """How many rows `take` would give now."""
        return len(self._adder)

    def choose(self, obs: Observations, behaviour: Behaviour) -> Any:
        """Returns an action for each instance, nested as the environment takes it."""
        with spending("agent"):
            # The recurrent state follows the warm-up too, since the rows store it.
            inputs = self._states.see(self._policy, obs)
            if behaviour.warming_up:
                legal = self._spaces.legal(obs, np)
                action = self._spaces.actions.random(self._num_envs, legal, self._rng)
            else:
                action = self._policy.act(inputs, behaviour.exploration)
        self._exploration = None if behaviour.warming_up else behaviour.exploration
        action = self._excursions.steer(action, behaviour.run_steps)
        return self._search.steer(action, obs, behaviour.run_steps)

    def observe(self, step: Step) -> None:
        """Takes in what came of the last `choose`. It is `step.action` that is learned from."""
        self._search.see(step)
        self._states.follow(step)
        self._episodes += step.episodes.values()
        if (own := step.transitions) is None:
            return
        self._metrics.see(own)
        self._gauges.see(own, self._exploration)
        self._env_steps += int(np.count_nonzero(own.valid))
        # The adder comes last. Hindsight's may raise once it has kept the step, which then counts.
        self._adder.push(own)

    def cut_off(self) -> None:
        """Truncates every instance's episode, so that the next `choose` begins new ones."""
        self._states.forget()
        self._adder.cut_off()

    def take(self) -> Block:
        """Returns the rows that are ready, with the steps and episodes since the last call."""
        block = Block(
            rows=self._adder.take(),
            env_steps=self._env_steps,
            episodes=self._episodes,
            metrics=self._metrics.totals(),
            reading=self._gauges.reading(),
        )
        self._env_steps, self._episodes = 0, []
        return block
