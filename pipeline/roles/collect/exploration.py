"""The three ways in which experience departs from the greedy policy's.

A run warms up with uniformly random actions. From then on each instance has its own rung on a
ladder of epsilons or scales of noise. Early in a run, collectors also search for sparse rewards.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Config, Schedule
from replayflow.pipeline.config.settings import CollectSettings
from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.spaces.masks import allowed_indices
from replayflow.pipeline.spaces.spaces import Observations, Spaces

_GOLDEN_RATIO = (5**0.5 - 1) / 2

_LONGEST_HOLD = 40
"""The number of steps for which an action is held is log-uniform, from 1 up to this."""
_MEAN_HOLD = (_LONGEST_HOLD - 1) / np.log(_LONGEST_HOLD)
_OVERSHOOT = 3
"""Held continuous actions come from a range this many times too wide, so most are at a bound."""
_ENOUGH_INFORMATIVE_STEPS = 20


def is_warming_up(config: Config, collected: int) -> bool:
    """Whether a run with `collected` rows still acts at random. One with `--from` never does."""
    return collected < config.learn.start_rows and not config.from_run


def epsilon_ladder(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """Epsilon falls from 0.4 at place 0 to 0.4^8 at place 1 (Horgan et al. 2018, section 4.1)."""
    return 0.4 ** (1 + 7 * places)


def noise_ladder(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """The noise falls from 0.5 at place 0 to 0.05 at place 1, in half-widths of the range."""
    return 0.5 * 0.1**places


def ladder_places(collector: int, collectors: int, num_envs: int) -> NDArray[np.float64]:
    """Returns the places on the ladder, from 0 to 1, of one collector's instances.

    Instance i of all N has the place i / (N - 1). The collectors' instances interleave, so each
    collector spans the ladder and a slow one leaves no gap. A collector that joins beyond the
    planned `collectors` gets places between the others'.
    """
    own = np.arange(num_envs)
    if collector >= collectors:
        return (own + (collector + 1) * _GOLDEN_RATIO % 1) / num_envs
    return (own * collectors + collector) / max(collectors * num_envs - 1, 1)


def exploration(
    settings: CollectSettings, discrete: bool, collector: int, num_envs: int, env_steps: int
) -> NDArray[np.float32]:
    """Returns each instance's epsilon, or scale of noise, once the run has taken `env_steps`."""
    chosen = settings.exploration
    if chosen is None:
        places = ladder_places(collector, settings.collectors, num_envs)
        return (epsilon_ladder if discrete else noise_ladder)(places).astype(np.float32)
    if isinstance(chosen, Schedule):
        chosen = chosen.at(env_steps)
    elif isinstance(chosen, tuple):
        chosen = chosen[collector % len(chosen)]
    return np.full(num_envs, chosen, np.float32)


class RewardSearch:
    """Looks for sparse rewards by holding random actions for many steps (Dabney et al. 2021).

    Noise that is drawn anew at each step cancels itself out, and never pushes a car up a hill. The
    first instance holds actions for the largest share of its steps, and the last for the smallest.

    The search fades out over the first `steps` steps of the run. It ends sooner once it has seen
    enough informative steps: those with a reward above 0, a termination, or a reward that changes
    while an action is held, and so tells states apart. A task that gives those freely is left
    alone, since held actions would only topple a robot.
    """

    def __init__(self, spaces: Spaces, count: int, steps: int, rng: np.random.Generator) -> None:
        self._spaces, self._steps, self._rng = spaces, steps, rng
        self._shares = np.linspace(1, 0, count + 2)[1:-1] ** 2
        self._steps_left, self._informative_steps = np.zeros(count), 0
        self._repeating, self._last_reward = np.zeros(count, bool), np.zeros(count)
        self._held = np.zeros((count, *spaces.actions.vector_shape), np.float32)

    def steer(self, action: Any, obs: Observations, run_steps: int) -> Any:
        """Returns `action`, with a held action in place of their own for some instances."""
        if run_steps >= self._steps or self._informative_steps >= _ENOUGH_INFORMATIVE_STEPS:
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
        """Counts the instances in which `step` was informative."""
        if self._steps and self._informative_steps < _ENOUGH_INFORMATIVE_STEPS:
            differs = self._repeating & (step.reward != self._last_reward)
            informative = step.valid & (step.terminated | (step.reward > 0) | differs)
            self._informative_steps += int(informative.sum())
            self._last_reward = np.where(step.valid, step.reward, self._last_reward)

    def _begin_holds(self, shares: Any, legal: Any) -> None:
        """Begins new holds, at the rate that has each instance hold for its share of the steps."""
        actions, count = self._spaces.actions, len(shares)
        probabilities = shares / (shares + (1 - shares) * _MEAN_HOLD)
        begins = (self._steps_left == 0) & (self._rng.random(count) < probabilities)
        if begins.any():
            drawn = actions.to_agent(actions.flatten(actions.random(count, legal, self._rng)))
            drawn.reshape(count, -1)[:, : actions.continuous_size] *= _OVERSHOOT
            self._held[begins] = drawn[begins]
            self._steps_left[begins] = np.rint(_LONGEST_HOLD ** self._rng.random(begins.sum()))
