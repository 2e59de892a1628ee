"""The batcher of an agent with memory, whose rows are sequences of steps.

The memory is unrolled along each sequence from the recurrent state that was stored with it. The
agent then learns from flat transitions between the memory's features. The memory has no target
copy, so one pass over a batch serves every network.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from replayflow.pipeline.agents.networks.memory import Memory
from replayflow.pipeline.agents.transitions import Observation, Transitions
from replayflow.pipeline.model.batchers import Batcher, Batches, Floats, sliced, slices
from replayflow.pipeline.model.networks import Networks
from replayflow.pipeline.model.normalization.rewards import Rewards
from replayflow.pipeline.model.recurrent_state import STATE, State, action_codes
from replayflow.pipeline.spaces.arrays import Arrays
from replayflow.pipeline.spaces.spaces import Observations

_WEIGHT_OF_THE_LARGEST = 0.9


class Windows(NamedTuple):
    """The transitions of some sequences, row by row: one from each step but burn-in and padding."""

    row: NDArray[np.intp]
    """The sequence that each transition is in."""
    first: NDArray[np.intp]
    """The place of the observation that it begins with."""
    last: NDArray[np.intp]
    """The place of the observation that it bootstraps from, which is never beyond the row's end."""
    reward: NDArray[np.float32]
    discount: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Mapping[str, NDArray[Any]], gamma: float, n_step: int) -> "Windows":
        """Finds the transitions in `rows`, and sums their discounted rewards."""
        rewards, length = rows["reward"], rows["length"]
        steps = np.arange(rewards.shape[1])
        row, first = ((steps >= rows["burn_in"][:, None]) & (steps < length[:, None])).nonzero()
        last = np.minimum(first + n_step, length[row])
        offsets = steps[:n_step]
        places = first[:, None] + offsets
        counted = rewards[row[:, None], places.clip(max=steps[-1])] * (places < last[:, None])
        goes_on = ~rows["terminated"][row] | (last < length[row])
        returns, discount = counted @ gamma**offsets, goes_on * gamma ** (last - first)
        return cls(row, first, last, returns.astype(np.float32), discount.astype(np.float32))

    def by_row(self, errors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each sequence's priority, given its transitions' `errors`: `0.9 * max + 0.1 * mean`.

        The mean alone would wash out a rare large error.
        """
        _, starts, counts = np.unique(self.row, return_index=True, return_counts=True)
        largest, mean = (
            np.maximum.reduceat(errors, starts),
            np.add.reduceat(errors, starts) / counts,
        )
        return np.asarray(mean + _WEIGHT_OF_THE_LARGEST * (largest - mean), np.float32)


_FEATURES = "features"


class UnrolledBatches(Batches):
    """Batches of sequences, whose transitions are those that `windows` lists."""

    def __init__(
        self, networks: Networks, memory: Memory, rows: Arrays, size: int, windows: Windows
    ) -> None:
        super().__init__(networks, rows, size, Rewards(windows.reward, windows.discount))
        self._memory, self._windows = memory, windows
        self._places = [
            (own, slice(*np.searchsorted(windows.row, (own.start, own.stop))))
            for own in slices(len(rows["length"]), size)
        ]
        """Where each batch lies among the rows, and among the transitions."""

    def outlier_weights(self) -> Floats:
        """A sequence has the lowest weight of any of its transitions."""
        lowest = np.ones(len(self.rows["length"]), np.float32)
        of_transitions = self._networks.reward_unit.outlier_weights(self.reward)
        np.minimum.at(lowest, self._windows.row, of_transitions)
        return lowest

    def transitions(self) -> Iterator[Transitions]:
        return (self._unrolled(*place) for place in self._places)

    def by_transition(self, weights: Floats) -> Iterator[Tensor]:
        for of_rows, (rows, own) in zip(weights, self._places, strict=True):
            yield self._networks.on_device(of_rows[:, self._windows.row[own] - rows.start])

    def by_row(self, priorities: Floats) -> Floats:
        return self._windows.by_row(priorities)

    def _unrolled(self, own_rows: slice, own: slice) -> Transitions:
        """Runs the memory along one batch's sequences, and gathers their transitions."""
        networks, rows, windows = self._networks, sliced(self.rows, own_rows), self._windows
        actions, preprocess = networks.spaces.actions, networks.preprocess
        count, steps = len(rows["length"]), int(rows["length"].max())
        # A sequence has one observation more than it has steps. Only those are encoded.
        is_real = np.arange(steps + 1) <= rows["length"][:, None]
        obs = {
            part.name: rows[part.name][:, : steps + 1][is_real] for part in networks.spaces.inputs
        }
        seen = preprocess.on_device(preprocess.to_device(obs))
        vectors = actions.to_agent(
            {p.name: rows[p.name][:, :steps].reshape(-1, *p.shape) for p in actions.parts}
        )
        codes = action_codes(actions, vectors, np).reshape(count, steps, -1)
        inputs = map(networks.on_device, (is_real, codes, rows[STATE]))
        features = self._memory.unroll(seen, *inputs).flatten(0, 1)
        row, among_real = windows.row[own] - own_rows.start, is_real.cumsum() - 1

        def at(places: NDArray[np.intp], features: Tensor) -> Observation:
            index = row * (steps + 1) + places
            legal = (
                None if seen.legal is None else seen.legal[networks.on_device(among_real[index])]
            )
            selected = features.index_select(0, networks.on_device(index))
            return preprocess.observation({"obs": selected}, legal)

        return Transitions(
            at(windows.first[own], features),
            networks.on_device(vectors[row * steps + windows.first[own]]),
            networks.on_device(self.reward[own]),
            at(windows.last[own], features.detach()),
            networks.on_device(windows.discount[own]),
        )


class UnrolledBatcher(Batcher):
    """The batcher of an agent that sees what a `Memory` has made of the episode so far."""

    reward_fields, sample_fields = ("reward", "length", "burn_in", "terminated"), ("length",)

    def __init__(self, networks: Networks, memory: Memory, gamma: float, n_step: int) -> None:
        super().__init__(networks)
        self._memory, self._gamma, self._n_step = memory, gamma, n_step

    def batches(self, rows: Arrays, size: int) -> Batches:
        windows = Windows.of(rows, self._gamma, self._n_step)
        return UnrolledBatches(self._networks, self._memory, rows, size, windows)

    def rewards(self, rows: Arrays) -> Rewards:
        windows = Windows.of(rows, self._gamma, self._n_step)
        return Rewards(windows.reward, windows.discount)

    def single_steps(self, sample: Arrays, spans: Arrays) -> tuple[Arrays, Arrays]:
        """The sequences' observations without padding, and the ranges of their first places."""
        steps, first_spans = {}, {}
        for name in self._networks.preprocess.standardized:
            is_real = np.arange(sample[name].shape[1]) <= sample["length"][:, None]
            steps[name], first_spans[name] = sample[name][is_real], spans[name][0]
        return steps, first_spans

    @torch.no_grad()
    def recall(self, obs: Observations, state: State | None) -> tuple[Observations, State]:
        preprocess = self._networks.preprocess
        if state is None:
            count = len(obs[self._networks.spaces.inputs[0].name])
            state = np.zeros((count, self._memory.state_width), np.float32)
        seen = preprocess.on_device(preprocess.to_device(obs))
        features, next_state = self._memory(seen, torch.from_numpy(state))
        return obs | {_FEATURES: features.numpy()}, next_state.numpy()

    def observation(self, recalled: Observations) -> Observation:
        legal = self._networks.spaces.legal(recalled, np)
        return self._networks.preprocess.observation(
            {"obs": torch.from_numpy(recalled[_FEATURES])},
            None if legal is None else torch.from_numpy(legal),
        )
