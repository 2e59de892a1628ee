"""Looks for sparse rewards by holding random actions for many steps (after Dabney et al. 2021).

Noise that is drawn anew at each step cancels itself out, and never pushes a car up a hill.
"""

from typing import Any

import numpy as np

from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.spaces.masks import allowed_indices
from replayflow.pipeline.spaces.spaces import Observations, Spaces

_LONGEST_HOLD = 40
_MEAN_HOLD = (_LONGEST_HOLD - 1) / np.log(_LONGEST_HOLD)
# ContinuousPart are drawn from a range this many times too wide, so that most push with full force.
_OVERSHOOT = 3
_ENOUGH_FINDS = 20


class Search:
    """The first instance holds actions nearly all the time, and the last nearly never.

    The search fades out over `steps` steps of the run. It ends sooner once it has made enough
    finds: a reward above 0, a termination, or a reward that changes while an action is held, and so
    tells states apart. A task that gives those freely is left alone, since held actions would only
    topple a robot.
    """

    def __init__(self, spaces: Spaces, count: int, steps: int, rng: np.random.Generator) -> None:
        self._spaces, self._steps, self._rng = spaces, steps, rng
        self._shares = np.linspace(1, 0, count + 2)[1:-1] ** 2
        self._steps_left, self._finds = np.zeros(count), 0
        self._repeating, self._last_reward = np.zeros(count, bool), np.zeros(count)
        self._held = np.zeros((count, *spaces.actions.vector_shape), np.float32)

    def steer(self, action: Any, obs: Observations, run_steps: int) -> Any:
        """`action`, with the held ones in place of some instances' own."""
        if run_steps >= self._steps or self._finds >= _ENOUGH_FINDS:
            return action
        actions, legal = self._spaces.actions, self._spaces.legal(obs, np)
        going_on = self._steps_left > 0
        self._begin_holds(self._shares * (1 - run_steps / self._steps), legal)
        if legal is not None:
            self._steps_left *= allowed_indices(actions, legal, self._held).all(axis=1)
        holding = self._steps_left > 0
        self._steps_left -= holding
        self._repeating = holding & going_on
        if not holding.any():
            return action
        own, held = actions.flatten(action), actions.flatten(actions.to_env(self._held))
        for name, values in held.items():
            values[~holding] = own[name][~holding]
        return actions.nest(held)

    def see(self, step: Step) -> None:
        if self._finds < _ENOUGH_FINDS:
            differs = self._repeating & (step.reward != self._last_reward)
            self._finds += int((step.valid & (step.terminated | (step.reward > 0) | differs)).sum())
            self._last_reward = np.where(step.valid, step.reward, self._last_reward)

    def _begin_holds(self, shares: Any, legal: Any) -> None:
        """At the rate that has each instance spend its share of the steps holding."""
        actions, count = self._spaces.actions, len(shares)
        chances = shares / (shares + (1 - shares) * _MEAN_HOLD)
        begins = (self._steps_left == 0) & (self._rng.random(count) < chances)
        if begins.any():
            drawn = actions.to_agent(actions.flatten(actions.random(count, legal, self._rng)))
            drawn.reshape(count, -1)[:, : actions.continuous_size] *= _OVERSHOOT
            self._held[begins] = drawn[begins]
            self._steps_left[begins] = np.rint(_LONGEST_HOLD ** self._rng.random(begins.sum()))
