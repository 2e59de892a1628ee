"""Turns recorded steps into vectors of floats, and such vectors back into observations."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.spaces.spaces import Observations, Spaces


class Steps(NamedTuple):
    """The steps of whole episodes, one episode after another."""

    state: Tensor
    """All the numbers of the observation, standardized."""
    action: Tensor
    """An agent's vector, as (steps, elements)."""
    reward: Tensor
    next_state: Tensor
    terminated: Tensor
    episode: Tensor
    """The number of each step's episode, from 0."""

    @property
    def lengths(self) -> Tensor:
        return self.episode.bincount()


class Coding:
    """The vectors of one dataset's states and actions. `steps` is that dataset in those terms."""

    def __init__(self, spaces: Spaces, rows: Rows) -> None:
        self._spaces, self._parts = spaces, spaces.inputs
        self.continuous_size, self.choices = spaces.actions.continuous_size, spaces.actions.choices
        now, after = (self._flat(rows, prefix) for prefix in ("", "next_"))
        self._mean, self._std = now.mean(axis=0), now.std(axis=0)
        self._std[self._std <= 1e-9 * np.abs(self._mean)] = 1
        self._least, self._most = (end(np.vstack([now, after]), axis=0) for end in (np.min, np.max))
        ends = rows["terminated"] | rows["truncated"]
        self.steps = Steps(
            state=torch.from_numpy((now - self._mean) / self._std).float(),
            action=self.vectors(rows),
            reward=torch.from_numpy(rows["reward"]).float(),
            next_state=torch.from_numpy((after - self._mean) / self._std).float(),
            terminated=torch.from_numpy(rows["terminated"]),
            episode=torch.from_numpy(ends.cumsum() - ends),
        )

    def vectors(self, named: Rows) -> Tensor:
        """The vectors of the actions whose parts are among `named`."""
        vectors = self._spaces.actions.to_agent(named)
        return torch.from_numpy(vectors.reshape(len(vectors), -1)).float()

    def features(self, action: Tensor) -> Tensor:
        """What a network sees of actions: the continuous elements, and a flag for each choice."""
        continuous, indices = (
            action[..., : self.continuous_size],
            action[..., self.continuous_size :],
        )
        if not self.choices:
            return continuous
        return torch.cat([continuous, one_hot(indices.long(), sum(self.choices)).sum(-2)], dim=-1)

    def observations(self, state: Tensor) -> Observations:
        """The observations of some states. Whole numbers are rounded to ones that were recorded."""
        flat, obs, first = state.numpy() * self._std + self._mean, {}, 0
        for part in self._parts:
            own = slice(first, first := first + math.prod(part.shape))
            values = flat[:, own]
            if np.dtype(part.dtype).kind != "f":
                values = values.round().clip(self._least[own], self._most[own])
            obs[part.name] = values.reshape(-1, *part.shape).astype(part.dtype)
        return obs

    def _flat(self, rows: Rows, prefix: str) -> np.ndarray:
        arrays = (rows[prefix + part.name] for part in self._parts)
        return np.concatenate([one.reshape(len(one), -1) for one in arrays], axis=1, dtype=float)
