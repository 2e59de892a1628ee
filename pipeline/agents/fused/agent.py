"""What the fused backend asks of an agent's twin, and what all the twins do alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.agents.fused.batches import TransitionStack
from replayflow.pipeline.agents.fused.compiler import Cube, Mask, Matrix, Vector, helper
from replayflow.pipeline.agents.fused.network import Network
from replayflow.pipeline.agents.fused.team import PORTION_UNIT, Team

_ROOMS = 2
"""The most tapes that an update needs at once: an actor's and a critic's."""


class Results(NamedTuple):
    """What the threads of a stack of updates fill in."""

    priorities: Matrix
    """(batches, rows)."""
    sums: Matrix
    """Each metric's sum over the updates, as (portions, metrics)."""


@helper
def add_metrics(sums: Vector, metrics: tuple[float, ...]) -> None:
    """Adds `metrics` to the first of `sums`."""
    for index, value in enumerate(metrics):
        sums[index] += value


class FusedAgent(ABC):
    """The twin of a `BuiltInAgent`. It draws the same random numbers as that would."""

    def __init__(self, team: Team, networks: list[Network]) -> None:
        self._team, self._tape_rows = team, max(network.tape_rows for network in networks)
        self._rooms = np.empty((0, _ROOMS, 0), np.float32)

    @abstractmethod
    def act(self, obs: Matrix, legal: Mask, exploration: Vector | None) -> NDArray[Any]:
        """Returns the actions for `obs`, which are greedy if `exploration` is None.

        Here each sample has a row. Without a mask, `legal` has no columns.
        """

    @abstractmethod
    def priorities(self, batch: TransitionStack) -> Vector:
        """Returns a priority for each new transition in a stack of one batch."""

    @abstractmethod
    def start_learning(self, stack: TransitionStack) -> Learning:
        """Begins an update from each batch. Nothing else may use the agent until they end."""

    def _room(self, samples: int) -> Vector:
        """Room for one tape of so many samples."""
        room: Vector = self._rooms_for(1, samples)[0, 0]
        return room

    def _start(
        self, kernel: Callable[..., None], stack: TransitionStack, metrics: int, *arguments: object
    ) -> Callable[[], tuple[Matrix, list[float]]]:
        """Starts the team on `kernel(teammate, rooms, stack, results, *arguments)`.

        The function that it returns gives the priorities, and the sum of each of the `metrics`.
        """
        portions = self._team.portions(samples := stack.reward.shape[1])
        rooms = self._rooms_for(portions, samples // portions + PORTION_UNIT + 1)
        results = Results(np.empty_like(stack.reward), np.zeros((portions, metrics), np.float32))
        wait = self._team.start(
            lambda teammate: kernel(teammate, rooms[teammate.number], stack, results, *arguments),
            portions,
        )

        def finish() -> tuple[Matrix, list[float]]:
            wait()
            return results.priorities, results.sums.sum(axis=0).tolist()

        return finish

    def _rooms_for(self, threads: int, samples: int) -> Cube:
        """Room for the tapes of so many threads, as (threads, tapes, values)."""
        size = -(-self._tape_rows * samples // PORTION_UNIT) * PORTION_UNIT
        most_threads, _, most_size = self._rooms.shape
        if threads > most_threads or size > most_size:
            # torch aligns an array to the cache's lines, which numpy does not.
            shape = max(threads, most_threads), _ROOMS, max(size, most_size)
            self._rooms = torch.empty(shape, dtype=torch.float32).numpy()
        return self._rooms
