"""The interface that turns steps into rows, and the episode buffers that its classes share."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.replay.schema import Rows


class Adder(Protocol):
    """Takes steps, and gives rows for the replay, as Acme's adders do (Hoffman et al. 2020).

    It is all that a collector, an actor or a loader of recorded episodes knows about rows. The rows
    are the same however often they are taken.
    """

    def __len__(self) -> int:
        """The number of rows that are ready to be taken."""

    def push(self, step: Step) -> None:
        """Takes a step. It keeps the step's arrays, so they must not change afterwards."""

    def cut_off(self) -> None:
        """Ends every instance's episode where it stands, as a truncation would."""

    def take(self) -> Rows | None:
        """Gives up the rows that are ready, or returns None if there are none."""


class EpisodeBuffer:
    """Holds consecutive steps of one instance, within one episode."""

    def __init__(self, instance: int) -> None:
        self.instance, self.steps = instance, list[Step]()
        self.discarded = 0
        """How many of the episode's steps came before these."""

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def terminated(self) -> bool:
        """Whether the last of these steps has terminated the episode."""
        return bool(self.steps[-1].terminated[self.instance])

    def observations(self) -> Rows:
        """Returns each observation once, so there is one more than there are steps."""
        return self._own([*(step.obs for step in self.steps), self.steps[-1].next_obs])

    def actions(self) -> Rows:
        """Returns the action of each step."""
        return self._own([step.action for step in self.steps])

    def rewards(self) -> NDArray[np.float64]:
        """Returns the reward of each step."""
        return np.array([step.reward[self.instance] for step in self.steps], np.float64)

    def discard(self, count: int) -> None:
        """Drops the oldest `count` steps."""
        del self.steps[:count]
        self.discarded += count

    def _own(self, batches: Sequence[Mapping[str, NDArray[Any]]]) -> Rows:
        instance = self.instance
        return {name: np.array([one[name][instance] for one in batches]) for name in batches[0]}


class EpisodeBuffers:
    """The episode buffer of each instance, for adders that need many steps at once."""

    def __init__(self) -> None:
        self._open: dict[int, EpisodeBuffer] = {}

    def extend(self, step: Step, full: int) -> list[EpisodeBuffer]:
        """Adds `step`, and returns the buffers that it has ended or brought to `full` steps."""
        due, ended = [], (step.terminated | step.truncated).tolist()
        for instance in step.valid.nonzero()[0].tolist():
            if (buffer := self._open.get(instance)) is None:
                buffer = self._open[instance] = EpisodeBuffer(instance)
            buffer.steps.append(step)
            if ended[instance]:
                del self._open[instance]
            if ended[instance] or len(buffer) == full:
                due.append(buffer)
        return due

    def cut_off(self) -> list[EpisodeBuffer]:
        """Ends the episodes that are under way, and returns their buffers that hold a step."""
        buffers, self._open = self._open.values(), {}
        return [buffer for buffer in buffers if buffer.steps]
