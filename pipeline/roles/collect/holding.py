"""Exploration that holds a random action for many steps (Dabney et al. 2021).

Noise that is drawn anew at each step cancels itself out. It never pushes a car up a hill, and never
fills a store that the policy keeps empty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.masks import allowed_indices
from replayflow.pipeline.spaces.spaces import Observations, Spaces

_LONGEST_SEARCH_HOLD, _LONGEST_EXCURSION = 40, 20
_FIRST_EXCURSION_STEP = 25_000
"""Before this, excursions would topple a robot, which then learns to get along on its back."""
_OVERSHOOT = 3
"""The search draws continuous actions from a range this many times too wide, so most are at a
bound."""
_ENOUGH_INFORMATIVE_STEPS = 20


class _Holds:
    """Times the holds of some instances. A hold's length is log-uniform, from 1 up to `longest`."""

    def __init__(self, count: int, longest: int, rng: np.random.Generator) -> None:
        self._longest, self._rng = longest, rng
        self.steps_left = np.zeros(count)

    def begin(self, shares: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Begins holds at the rate that has each instance hold for its share, and marks them."""
        mean_length = (self._longest - 1) / np.log(self._longest)
        probabilities = shares / (shares + (1 - shares) * mean_length)
        is_drawn = self._rng.random(len(shares)) < probabilities
        begins: NDArray[np.bool_] = (self.steps_left == 0) & is_drawn
        self.steps_left[begins] = np.rint(self._longest ** self._rng.random(begins.sum()))
        return begins

    def step(self) -> NDArray[np.bool_]:
        """Counts one step, and marks the instances that hold an action in it."""
        holding = self.steps_left > 0
        self.steps_left -= holding
        return holding


def _ramp(count: int) -> NDArray[np.float64]:
    """A share for each instance, which falls from nearly 1 for the first to nearly 0."""
    return np.linspace(1, 0, count + 2)[1:-1] ** 2


class Excursions:
    """Holds one continuous element of the action at a random value, for a `share` of all steps.

    A policy that keeps a battery empty never sees what a full one is worth, and so has no reason
    to change. Excursions lead it to such states throughout a run. They also show the critics other
    actions than the policy's, so that the policy itself can be nearly free of noise.
    """

    def __init__(
        self, actions: Actions, count: int, share: float, rng: np.random.Generator
    ) -> None:
        self._actions, self._rng = actions, rng
        self._shares = share * _ramp(count) / _ramp(count).mean()
        self._holds = _Holds(count, _LONGEST_EXCURSION, rng)
        self._elements, self._values = np.zeros(count, int), np.zeros(count)

    def steer(self, action: Any, run_steps: int) -> Any:
        """Returns `action`, with a held value in place of one element for some instances."""
        if run_steps < _FIRST_EXCURSION_STEP or not self._shares.any():
            return action
        actions, begins = self._actions, self._holds.begin(self._shares)
        if count := int(begins.sum()):
            self._elements[begins] = self._rng.integers(actions.continuous_size, size=count)
            self._values[begins] = self._rng.uniform(-1, 1, count)
        if not (holding := self._holds.step()).any():
            return action
        vectors = actions.to_agent(actions.flatten(action))
        vectors[holding, self._elements[holding]] = self._values[holding]
        return actions.to_env(vectors)


class RewardSearch:
    """Looks for sparse rewards by holding whole actions, mostly at full force.

    The first instance holds actions for the largest share of its steps, and the last for the
    smallest.

    The search fades out over the first `steps` steps of the run. It ends sooner once it has seen
    enough informative steps: those with a reward above 0, a termination, or a reward that changes
    while an action is held, and so tells states apart. A task that gives those freely is left
    alone, since held actions would only topple a robot.
    """

    def __init__(self, spaces: Spaces, count: int, steps: int, rng: np.random.Generator) -> None:
        self._spaces, self._steps, self._rng = spaces, steps, rng
        self._shares, self._holds = _ramp(count), _Holds(count, _LONGEST_SEARCH_HOLD, rng)
        self._informative_steps = 0
        self._repeating, self._last_reward = np.zeros(count, bool), np.zeros(count)
        self._held = np.zeros((count, *spaces.actions.vector_shape), np.float32)

    def steer(self, action: Any, obs: Observations, run_steps: int) -> Any:
        """Returns `action`, with a held action in place of their own for some instances."""
        if run_steps >= self._steps or self._informative_steps >= _ENOUGH_INFORMATIVE_STEPS:
            return action
        actions, legal = self._spaces.actions, self._spaces.legal(obs, np)
        going_on = self._holds.steps_left > 0
        if (begins := self._holds.begin(self._shares * (1 - run_steps / self._steps))).any():
            drawn = actions.to_agent(actions.flatten(actions.random(len(begins), legal, self._rng)))
            drawn.reshape(len(begins), -1)[:, : actions.continuous_size] *= _OVERSHOOT
            self._held[begins] = drawn[begins]
        if legal is not None:
            self._holds.steps_left *= allowed_indices(actions, legal, self._held).all(axis=1)
        holding = self._holds.step()
        self._repeating = holding & going_on
        if not holding.any():
            return action
        own, held = actions.flatten(action), actions.flatten(actions.to_env(self._held))
        for name, values in held.items():
            values[~holding] = own[name][~holding]
        return actions.nest(held)

    def see(self, step: Step) -> None:
        """Counts the instances in which `step` was informative."""
        if self._steps and self._informative_steps < _ENOUGH_INFORMATIVE_STEPS:
            differs = self._repeating & (step.reward != self._last_reward)
            informative = step.valid & (step.terminated | (step.reward > 0) | differs)
            self._informative_steps += int(informative.sum())
            self._last_reward = np.where(step.valid, step.reward, self._last_reward)
