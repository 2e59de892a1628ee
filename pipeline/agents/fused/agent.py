"""The interface that the fused twin of an agent implements, and the noise that twins draw."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from replayflow.pipeline.agents.fused.layers import Floats

Legal = NDArray[np.bool_] | None
"""Whether each choice is allowed, as (choices, batch). None if there is no mask."""


class Columns(NamedTuple):
    """The twin of `Transitions`. An observation is all its parts, as (features, batch)."""

    obs: Floats
    legal: Legal
    action: NDArray[Any]
    reward: Floats
    next_obs: Floats
    next_legal: Legal
    discount: Floats


class FusedAgent(ABC):
    """The twin of a `BuiltInAgent`. Its actions are (elements, batch)."""

    @abstractmethod
    def greedy(self, obs: Floats, legal: Legal) -> NDArray[Any]:
        """Returns the greedy actions."""

    @abstractmethod
    def act(self, obs: Floats, legal: Legal, exploration: Floats) -> NDArray[Any]:
        """Returns exploring actions, from the same random numbers that the torch agent draws."""

    @abstractmethod
    def priorities(self, batch: Columns) -> Floats:
        """Returns a priority for each new transition."""

    @abstractmethod
    def learn(
        self, batch: Columns, priorities: Floats, weights: Floats, imitation: Floats | None = None
    ) -> dict[str, float]:
        """Makes one update. It fills `priorities` with the new ones, and returns the metrics."""


def normal_like(action: Floats) -> Floats:
    """Standard normal noise in the shape of `action`, the same that the torch agent would draw."""
    return np.ascontiguousarray(torch.randn(action.shape[::-1], dtype=torch.float32).numpy().T)


def clip(values: Floats, limit: float) -> Floats:
    """Clips `values` to [-limit, limit], in half the time that `np.clip` takes."""
    return np.minimum(np.maximum(values, -limit), limit)


def with_noise(action: Floats, scale: Floats) -> Floats:
    """`action` with Gaussian noise of each sample's `scale`, clipped to [-1, 1]."""
    return clip(action + scale * normal_like(action), 1)
