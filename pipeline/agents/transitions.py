"""The batches of tensors that an agent is given: observations, and transitions between them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Observation(NamedTuple):
    """A batch of observations, ready for a network."""

    parts: dict[str, Tensor]
    """Float32 tensors named `obs` or `obs.KEY`. Discrete values are one-hot, and images 0 to 1."""
    legal: Tensor | None
    """Whether each discrete choice is allowed, as (batch, choices). None if there is no mask."""
    index_table: Tensor | None = None
    """`Actions.index_table`, unless the action is a plain Discrete or has no discrete part."""

    def best_action(self, values: Tensor) -> Tensor:
        """The legal action of the highest value, given `values` as (batch, choices).

        It is (batch,) for a plain Discrete, and otherwise (batch, discrete elements).
        """
        values = self.masked(values)
        if self.index_table is None:
            return values.argmax(dim=1)
        return values[:, self.index_table].argmax(dim=2) + self.index_table[:, 0]

    def masked(self, values: Tensor) -> Tensor:
        """`values`, which are (batch, choices), with minus infinity for each forbidden choice."""
        return values if self.legal is None else values.masked_fill(~self.legal, -torch.inf)


class Transitions(NamedTuple):
    """A batch of n-step transitions, whose target is `reward + discount * value(next_obs)`."""

    obs: Observation
    action: Tensor
    """For a plain Discrete, an index from 0. Otherwise a vector: the continuous elements in
    [-1, 1], and then for each discrete element an index into all the choices."""
    reward: Tensor
    next_obs: Observation
    discount: Tensor
