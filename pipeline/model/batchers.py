"""How the replay's rows become an agent's transitions, and observations become what it sees.

This module has the interface, and the flat batcher, for rows that are each one transition.
`unrolled.py` has the batcher for rows that are sequences.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.normalization.rewards import Rewards
from replayflow.pipeline.model.recurrent_state import State
from replayflow.pipeline.spaces.arrays import Arrays
from replayflow.pipeline.spaces.spaces import Observations

Floats = NDArray[np.float32]
Values = TypeVar("Values", Tensor, NDArray[Any])


class Batches(ABC):
    """One or more batches of rows, end to end, with the n-step transitions that the rows hold."""

    def __init__(self, networks: Networks, rows: Arrays, size: int, rewards: Rewards) -> None:
        """Each batch has `size` rows, though the last may have fewer."""
        self._networks, self.rows, self.size = networks, rows, size
        self.reward = networks.reward_unit.normalized(*rewards)
        """Each transition's reward, in the agent's unit."""

    @abstractmethod
    def outlier_weights(self) -> Floats:
        """A factor for each row's loss, which is below 1 if the row has an outlying reward."""

    @abstractmethod
    def transitions(self) -> Iterator[Transitions]:
        """Each batch's transitions, on the device. Each is made only when it is asked for."""

    @abstractmethod
    def by_transition(self, weights: Floats) -> Iterator[Tensor]:
        """Each batch's weights as (terms, transitions), given them as (batches, terms, rows)."""

    @abstractmethod
    def by_row(self, priorities: Floats) -> Floats:
        """The priority of each row, given that of each transition."""


class Batcher(ABC):
    """What a model does that depends on whether its rows are transitions or sequences."""

    reward_fields: ClassVar[tuple[str, ...]]
    """The fields of a row that `rewards` reads."""
    sample_fields: ClassVar[tuple[str, ...]]
    """The fields of a row that `single_steps` reads, beside the observations."""

    def __init__(self, networks: Networks) -> None:
        self._networks = networks

    @abstractmethod
    def batches(self, rows: Arrays, size: int) -> Batches:
        """Divides `rows` into batches of `size`."""

    @abstractmethod
    def rewards(self, rows: Arrays) -> Rewards:
        """The rewards and discounts of the transitions in `rows`, in the environment's unit."""

    @abstractmethod
    def single_steps(self, sample: Arrays, spans: Arrays) -> tuple[Arrays, Arrays]:
        """A sample of rows, and the ranges of their elements, as those of single observations."""

    @abstractmethod
    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, State | None]:
        """Returns what `observation` takes, and the recurrent state that has seen `obs`, if any."""

    @abstractmethod
    def observation(self, recalled: Observations) -> Observation:
        """What the agent acts on."""


class FlatBatches(Batches):
    """Batches in which each row is one transition."""

    def outlier_weights(self) -> Floats:
        return self._networks.reward_unit.outlier_weights(self.reward)

    def transitions(self) -> Iterator[Transitions]:
        """Yields each batch, once all have gone to the device together in their compact form."""
        networks, rows, preprocess = self._networks, self.rows, self._networks.preprocess
        arrays = (networks.spaces.actions.to_agent(rows), self.reward, rows["discount"])
        action, reward, discount = map(networks.on_device, arrays)
        obs, next_obs = preprocess.to_device(rows), preprocess.to_device(rows, "next_")
        for own in slices(len(reward), self.size):
            yield Transitions(
                preprocess.on_device(sliced(obs, own)),
                action[own],
                reward[own],
                preprocess.on_device(sliced(next_obs, own)),
                discount[own],
            )

    def by_transition(self, weights: Floats) -> Iterator[Tensor]:
        return iter(self._networks.on_device(weights).unbind())

    def by_row(self, priorities: Floats) -> Floats:
        return priorities


class FlatBatcher(Batcher):
    """The batcher of an agent without memory, which sees each observation on its own."""

    reward_fields, sample_fields = ("reward", "discount"), ()

    def batches(self, rows: Arrays, size: int) -> Batches:
        return FlatBatches(self._networks, rows, size, self.rewards(rows))

    def rewards(self, rows: Arrays) -> Rewards:
        return Rewards(rows["reward"], rows["discount"])

    def single_steps(self, sample: Arrays, spans: Arrays) -> tuple[Arrays, Arrays]:
        return sample, spans

    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, None]:
        return obs, None

    def observation(self, recalled: Observations) -> Observation:
        preprocess = self._networks.preprocess
        return preprocess.on_device(preprocess.to_device(recalled))


def slices(count: int, size: int) -> list[slice]:
    """The place of each batch of `size` among `count` rows."""
    return [slice(first, first + size) for first in range(0, count, size)]


def sliced(arrays: Mapping[str, Values], rows: slice) -> dict[str, Values]:
    """These `rows` of each array or tensor."""
    return {name: values[rows] for name, values in arrays.items()}
