"""The batches of tensors that an agent is given: observations, and transitions between them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Observation(NamedTuple):
    """A batch of observations, ready for a network."""

    parts: dict[str, Tensor]
    """The observation's float32 tensors, named `obs` or `obs.KEY`. Discrete values are one-hot, and
    images run from 0 to 1."""
    legal: Tensor | None
    """Whether each discrete choice is allowed, as (batch, choices). None if there is no mask."""
    index_table: Tensor | None = None
    """The choices of each discrete element, which `best_action` uses. It is None if the action is a
    plain Discrete or has no discrete part."""

    def best_action(self, values: Tensor) -> Tensor:
        """Returns the legal action of the highest value, given `values` as (batch, choices).

        The result is (batch,) for a plain Discrete, and otherwise (batch, discrete elements).
        """
        values = self.masked(values)
        if self.index_table is None:
            return values.argmax(dim=1)
        return values[:, self.index_table].argmax(dim=2) + self.index_table[:, 0]

    def masked(self, values: Tensor) -> Tensor:
        """Returns `values`, of shape (batch, choices), with -inf for each forbidden choice."""
        return values if self.legal is None else values.masked_fill(~self.legal, -torch.inf)


class Transitions(NamedTuple):
    """A batch of n-step transitions, whose target is `reward + discount * value(next_obs)`."""

    obs: Observation
    """The observations that the actions were taken in."""
    action: Tensor
    """The actions. For a plain Discrete, each is an index from 0. Otherwise it is a vector: the
    continuous elements in [-1, 1], and then for each discrete element an index into all the
    choices."""
    reward: Tensor
    """The discounted sum of up to `agent.n_step` rewards."""
    next_obs: Observation
    """The observations after the last of those rewards."""
    discount: Tensor
    """Gamma to the power of the number of rewards summed, or 0 if the episode terminated."""
