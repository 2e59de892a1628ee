"""What the fused twin of an agent implements."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from replayflow.pipeline.agents.fused.kernels import Floats

Legal = NDArray[np.bool_] | None


class Columns(NamedTuple):
    """`Transitions`, with one sample in each column."""

    obs: Floats
    legal: Legal
    action: NDArray[Any]
    reward: Floats
    next_obs: Floats
    next_legal: Legal
    discount: Floats


class FusedAgent(ABC):
    @abstractmethod
    def greedy(self, obs: Floats, legal: Legal) -> NDArray[Any]: ...

    @abstractmethod
    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> NDArray[Any]: ...

    @abstractmethod
    def errors(self, batch: Columns) -> Floats:
        """The TD errors, with a row for each estimate."""

    @abstractmethod
    def learn(
        self, batch: Columns, priorities: Floats, weights: Floats, imitation: Floats | None = None
    ) -> dict[str, float]:
        """One update. It fills `priorities`, and returns the metrics."""


def normal_like(action: Floats) -> Floats:
    """The very noise that the torch agent would draw."""
    return np.ascontiguousarray(torch.randn(action.shape[::-1], dtype=torch.float32).numpy().T)


def clip(values: Floats, limit: float) -> Floats:
    """Into [-limit, limit], in half the time of `np.clip`."""
    return np.minimum(np.maximum(values, -limit), limit)


def with_noise(action: Floats, scale: Floats) -> Floats:
    return clip(action + scale * normal_like(action), 1)
