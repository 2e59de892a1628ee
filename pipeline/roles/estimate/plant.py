"""A model of the plant, which predicts the next state, the reward and the end of an episode."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from replayflow.pipeline.roles.estimate.coding import Coding
from replayflow.pipeline.roles.estimate.ensemble import Ensemble

MEMBERS = 5
_UPDATES = 3000
_ROBUST_WIDTH = 0.03


class Outcome(NamedTuple):
    """What each member expects of some steps."""

    change: Tensor
    """The next state less the present one, and then the reward, as (members, steps, size + 1)."""
    ending: Tensor
    """The chance that the step ends the episode."""


class Plant:
    """An ensemble whose members differ where the data leaves the plant's behaviour open."""

    def __init__(self, coding: Coding, rng: torch.Generator) -> None:
        self._coding, steps = coding, coding.steps
        self.recorded = torch.column_stack([steps.next_state - steps.state, steps.reward])
        """The `change` of each recorded step."""
        # A table has no observation after an episode's end.
        self.is_known = torch.ones_like(self.recorded)
        self.is_known[steps.terminated, :-1] = 0
        """1 for each number in `recorded` that was observed, and otherwise 0."""
        self._mean = self.recorded.mean(dim=0)
        self._std = self.recorded.std(dim=0).clamp(min=1e-12)
        inputs, targets = (
            self._inputs(steps.state, steps.action),
            (self.recorded - self._mean) / self._std,
        )
        self._networks = Ensemble(MEMBERS, inputs.shape[1], targets.shape[1] + 1, rng)
        self._can_end, ends = bool(steps.terminated.any()), steps.terminated.float()
        self._prior = ends.mean().logit(1e-6)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            # A rare jump, such as that of a setpoint, must not blur what all other steps show.
            errors = (outputs[..., :-1] - targets[rows]) * self.is_known[rows]
            robust = (errors.square() + _ROBUST_WIDTH**2).sqrt().sum(dim=-1).mean()
            return robust + binary_cross_entropy_with_logits(
                outputs[..., -1] + self._prior, ends[rows]
            )

        # This is the Bayesian bootstrap (Rubin 1981), over whole episodes.
        shares = torch.empty(MEMBERS, len(steps.lengths)).exponential_(generator=rng)
        self._networks.fit(inputs, shares[:, steps.episode], loss, _UPDATES)
        self.fitted = self._outcome(self._networks.each(inputs))
        """What each member expects of the recorded steps."""

    def __call__(self, state: Tensor, action: Tensor) -> Outcome:
        """What each member expects of its own (members, steps, ...) of states and actions."""
        return self._outcome(self._networks(self._inputs(state, action)))

    def _inputs(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.cat([state, self._coding.features(action)], dim=-1)

    def _outcome(self, outputs: Tensor) -> Outcome:
        ending = (outputs[..., -1] + self._prior).sigmoid() * self._can_end
        return Outcome(outputs[..., :-1] * self._std + self._mean, ending)
