"""Sums up episodes."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel

from replayflow.pipeline.envs.infos import Outcome
from replayflow.pipeline.envs.stepping import Episode


class Summary(BaseModel):
    """The score of some episodes. Each figure is None if no episode gave it."""

    episodes: int
    return_mean: float | None
    return_std: float | None
    length_mean: float | None
    success_rate: float | None
    failure_rate: float | None
    timeout_rate: float | None


def summarize(episodes: Sequence[Episode]) -> Summary:
    """Returns the score of `episodes`. Its rates are shares of those that reported an outcome.

    A simulator that has reported no failure may be one that reports only successes. Its silent
    episodes then count too, or every rate of success would be 1.
    """
    returns = [episode.total_reward for episode in episodes]
    outcomes = [episode.outcome for episode in episodes if episode.outcome is not None]
    counted = len(outcomes if Outcome.FAILURE in outcomes else episodes)

    def share(outcome: Outcome) -> float | None:
        return outcomes.count(outcome) / counted if outcomes else None

    return Summary(
        episodes=len(episodes),
        return_mean=fmean(returns) if episodes else None,
        return_std=float(np.std(returns)) if episodes else None,
        length_mean=fmean(episode.length for episode in episodes) if episodes else None,
        success_rate=share(Outcome.SUCCESS),
        failure_rate=share(Outcome.FAILURE),
        timeout_rate=share(Outcome.TIMEOUT),
    )
