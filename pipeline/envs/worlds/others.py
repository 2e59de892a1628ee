"""The interface of whoever plays the agents that do not learn, and its simplest form."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from replayflow.pipeline.envs.worlds.lineup import Lineup, flat_observation
from replayflow.pipeline.envs.worlds.world import TimeStep


class Others(Protocol):
    """Plays the other agents in all the instances of a stepper, one turn at a time."""

    def begin(self, instance: int, rng: np.random.Generator) -> None:
        """Gets ready for a new episode of `instance`. `rng` follows that episode's seed."""

    def act(self, instance: int, shown: TimeStep) -> Any:
        """Returns the action of the agent that is `shown` its turn."""


OthersFactory = Callable[[Lineup], Others]


class RandomOthers:
    """Takes uniformly random legal actions."""

    def __init__(self, lineup: Lineup) -> None:
        self._lineup = lineup
        self._rngs: dict[int, np.random.Generator] = {}

    def begin(self, instance: int, rng: np.random.Generator) -> None:
        self._rngs[instance] = rng

    def act(self, instance: int, shown: TimeStep) -> Any:
        spaces = self._lineup.spaces_of(shown)
        legal = spaces.legal(flat_observation(spaces, shown), np)
        return spaces.actions.first_of(spaces.actions.random(1, legal, self._rngs[instance]))
