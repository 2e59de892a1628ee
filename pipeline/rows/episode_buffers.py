"""The steps that each instance has taken in its episode, for adders that need many at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.replay.schema import Rows


class EpisodeBuffer:
    """Consecutive steps of one instance, within one episode."""

    def __init__(self, instance: int) -> None:
        self.instance, self.steps = instance, list[Step]()
        self.forgotten = 0
        """How many of the episode's steps came before these."""

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def terminated(self) -> bool:
        return bool(self.steps[-1].terminated[self.instance])

    def observations(self) -> Rows:
        """Each once, so there is one more than there are steps."""
        return self._own([*(step.obs for step in self.steps), self.steps[-1].next_obs])

    def actions(self) -> Rows:
        return self._own([step.action for step in self.steps])

    def rewards(self) -> NDArray[np.float64]:
        return np.array([step.reward[self.instance] for step in self.steps], np.float64)

    def forget(self, count: int) -> None:
        del self.steps[:count]
        self.forgotten += count

    def _own(self, batches: Sequence[Mapping[str, NDArray[Any]]]) -> Rows:
        instance = self.instance
        return {name: np.array([one[name][instance] for one in batches]) for name in batches[0]}


class EpisodeBuffers:
    def __init__(self) -> None:
        self._open: dict[int, EpisodeBuffer] = {}

    def extend(self, step: Step, full: int) -> list[EpisodeBuffer]:
        """Returns the trails that have now ended, or reached `full` steps."""
        due, ended = [], (step.terminated | step.truncated).tolist()
        for instance in step.valid.nonzero()[0].tolist():
            if (trail := self._open.get(instance)) is None:
                trail = self._open[instance] = EpisodeBuffer(instance)
            trail.steps.append(step)
            if ended[instance]:
                del self._open[instance]
            if ended[instance] or len(trail) == full:
                due.append(trail)
        return due

    def cut_off(self) -> list[EpisodeBuffer]:
        """Ends the trails that are under way, and returns those that hold a step."""
        trails, self._open = self._open.values(), {}
        return [trail for trail in trails if trail.steps]
