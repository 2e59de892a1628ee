"""Turns steps into n-step transitions (Sutton and Barto 2018, section 7.1)."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.steps import Step
from replayflow.pipeline.replay.schema import Rows, join


class _Open(NamedTuple):
    """The transitions that began at one step, while they gather rewards."""

    step: Step
    waiting: NDArray[np.bool_]
    """Which instances' transitions are still open."""
    reward: NDArray[np.float64]


class NStep:
    """The adder of n-step transitions. One closes after `n_step` rewards or with its episode.

    After k rewards, a transition has the reward r_0 + gamma r_1 + ... + gamma^(k-1) r_(k-1). Its
    discount is gamma^k, or 0 if the episode terminated. A truncated episode keeps its discount,
    since the state that it was cut off in still has a value.
    """

    def __init__(self, gamma: float, n_step: int, clip_rewards: bool = False) -> None:
        self.gamma, self.n_step, self.clip_rewards = gamma, n_step, clip_rewards
        self._open: deque[_Open] = deque()
        self._closed: list[Rows] = []
        self._instances: list[NDArray[np.intp]] = []

    def __len__(self) -> int:
        """The number of transitions that are ready to be taken."""
        return sum(map(len, self._instances))

    def push(self, step: Step) -> None:
        """Opens a transition in each instance, and adds the step's reward to all that are open."""
        reward = step.reward.clip(-1, 1) if self.clip_rewards else step.reward
        self._open.append(_Open(step, step.valid.copy(), np.zeros(len(reward))))
        ended = step.terminated | step.truncated
        has_ends = np.count_nonzero(ended)
        for index, begun in enumerate(self._open):
            rewards = len(self._open) - index
            begun.reward[:] += self.gamma ** (rewards - 1) * reward
            if rewards == self.n_step:
                self._close(begun, begun.waiting.copy(), rewards)
            elif has_ends:
                self._close(begun, begun.waiting & ended, rewards)
        if len(self._open) == self.n_step:
            self._open.popleft()

    def cut_off(self) -> None:
        """Closes the open transitions as a truncation would."""
        for index, begun in enumerate(self._open):
            self._close(begun, begun.waiting.copy(), len(self._open) - index)
        self._open.clear()

    def take(self) -> Rows | None:
        """Gives up the closed transitions, by instance, so that shared frames lie together."""
        if not self._closed:
            return None
        order = np.concatenate(self._instances).argsort(kind="stable")
        rows = {name: values[order] for name, values in join(self._closed).items()}
        self._closed, self._instances = [], []
        return rows

    def _close(self, begun: _Open, closing: NDArray[np.bool_], rewards: int) -> None:
        """Makes rows of the `closing` instances' transitions, which hold so many `rewards`."""
        instances = closing.nonzero()[0]
        if not len(instances):
            return
        last = self._open[-1].step
        begun.waiting[instances] = False
        rows = {name: values[instances] for name, values in begun.step.obs.items()}
        rows |= {f"next_{name}": values[instances] for name, values in last.next_obs.items()}
        rows |= {name: values[instances] for name, values in begun.step.action.items()}
        rows["reward"] = begun.reward[instances].astype(np.float32)
        rows["discount"] = ~last.terminated[instances] * np.float32(self.gamma**rewards)
        self._closed.append(rows)
        self._instances.append(instances)
