"""Compares the values that an agent predicts with the discounted returns that follow."""

from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Config
from replayflow.pipeline.envs.steps import Mask, Step
from replayflow.pipeline.model.model import Model
from replayflow.pipeline.spaces.spaces import Observations


class ValueEstimates:
    """A player's observer that gathers the value and the return of each episode's first state.

    A truncated episode's return is bootstrapped from the value of its last state, as in learning.
    """

    def __init__(self, model: Model, config: Config) -> None:
        self._model, self._settings = model, config.agent
        self._most_steps = config.eval.max_episode_steps
        self._first: Observations = {}
        self._rewards: list[tuple[NDArray[np.float64], Mask]] = []
        self._truncations: list[tuple[int, Mask, Observations]] = []
        """For each step that truncated episodes: their length, their instances and where it led."""
        self._values: list[float] = []
        self._returns: list[float] = []

    def see(self, step: Step, playing: Mask) -> None:
        """Keeps a step's rewards. Only the instances that are `playing` count."""
        if step.turns is not None:  # A world's steps are not those of one agent.
            return
        self._first = self._first or step.obs
        self._rewards.append((step.reward, playing))
        if step.episodes and (cut := step.truncated & playing).any():
            self._truncations.append((len(self._rewards), cut, step.next_obs))
        is_over = step.episodes and not (playing & ~(step.terminated | step.truncated)).any()
        if is_over or len(self._rewards) == self._most_steps:
            self._end_round()

    def _end_round(self) -> None:
        """Works out the values and returns of the round that has just ended."""
        gamma, (rewards, playing) = self._settings.gamma, zip(*self._rewards, strict=True)
        if (values := self._model.values(self._first)) is not None:
            earned = np.clip(rewards, -1, 1) if self._settings.clip_rewards else np.array(rewards)
            returns = gamma ** np.arange(len(earned)) @ (earned * playing)
            for length, cut, obs in self._truncations:
                returns += cut * np.asarray(self._model.values(obs)) * gamma**length
            self._values += values[playing[0]].tolist()
            self._returns += returns[playing[0]].tolist()
        self._first, self._rewards, self._truncations = {}, [], []

    def means(self) -> dict[str, float]:
        """Returns both means as fields of an `Evaluation`, or none if the agent has no values."""
        if not self._values:
            return {}
        return {"value": fmean(self._values), "discounted_return": fmean(self._returns)}
