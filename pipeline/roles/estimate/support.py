"""A clone of the recorded behaviour, and the states and actions that the data has."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import cross_entropy

from replayflow.pipeline.roles.estimate.coding import Coding
from replayflow.pipeline.roles.estimate.ensemble import Ensemble
from replayflow.pipeline.runs.variation import DEVIATIONS_PER_MEDIAN, LEAST_VARIATION

_UPDATES = 2000
_DEVIATIONS = 3
"""The data has a continuous action that lies within so many deviations of the clone's."""
_LEAST_CHANCE = 0.02
"""It has a choice to which the clone gives this chance."""
_DITHER_SHARE = 0.7
_MOST_STATES = 4000
_DISTANCES = 3
"""It has a state up to so many times as far from its own as those lie from other episodes'."""


class Support:
    """Knows what the recorded controller would do in a state, and how much that has varied."""

    def __init__(self, coding: Coding, rng: torch.Generator) -> None:
        steps, size = coding.steps, coding.continuous_size
        self._size, self._choices, self._rng = size, list(coding.choices), rng
        self._offsets = torch.tensor(np.cumsum([0, *self._choices])[:-1])
        self._network = Ensemble(1, steps.state.shape[1], size + sum(self._choices), rng)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            action, (means, logits) = steps.action[rows[0]], self._divided(outputs[0])
            chosen = (action[:, size:].long() - self._offsets).T
            errors = (means - action[:, :size]).abs().sum(dim=1).mean()
            return sum(map(cross_entropy, logits, chosen), errors)

        self._network.fit(steps.state, torch.ones(1, len(steps.state)), loss, _UPDATES)
        recorded = steps.action[:, :size]
        residuals = recorded - self._behaviour(steps.state)[0]
        inner = residuals.masked_fill(recorded.abs() > 1 - 1e-4, torch.nan)
        deviations, unforeseen = _deviations(inner), _deviations(inner.diff(dim=0)) / 2**0.5
        # Less than that cannot be told from the clone's own error. And what lasts from step to step
        # is no dither, but an answer to something that is not logged, such as a PID's integral.
        varies = (deviations >= LEAST_VARIATION / 2) & (unforeseen >= _DITHER_SHARE * deviations)
        self._reach = _DEVIATIONS * deviations * varies
        self._tolerance = torch.where(varies, self._reach, LEAST_VARIATION)
        self._dither = residuals * varies
        self._states, self._radius = _neighbourhood(steps.state, steps.episode)

    def imitated(self, state: Tensor) -> Tensor:
        """Actions such as the recorded controller might have taken, with new dither."""
        means, chances = self._behaviour(state)
        dither = self._dither[torch.randint(len(self._dither), (len(state),), generator=self._rng)]
        choices = [one.multinomial(1, generator=self._rng) for one in chances]
        return self._joined((means + dither).clamp(-1, 1), choices)

    def nearest(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest actions whose effect the data shows, and whether it has `action` itself.

        It also has the very action of a controller that never varied.
        """
        means, chances = self._behaviour(state)
        gaps, choices = action[:, : self._size] - means, []
        has_it = (gaps.abs() <= self._tolerance).all(dim=1)
        indices = (action[:, self._size :].long() - self._offsets).T[:, :, None]
        for own, index in zip(chances, indices, strict=True):
            is_known = own.gather(1, index) >= _LEAST_CHANCE
            choices.append(index.where(is_known, own.argmax(dim=1, keepdim=True)))
            has_it &= is_known[:, 0]
        return self._joined(means + gaps.clamp(-self._reach, self._reach), choices), has_it

    def has_states(self, state: Tensor) -> Tensor:
        """Whether each state lies near a recorded one."""
        distances, _ = self._states.query(state.numpy(), distance_upper_bound=self._radius)
        return torch.from_numpy(np.isfinite(distances))

    def _behaviour(self, state: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The usual continuous elements, and the chances of each discrete element's choices."""
        means, logits = self._divided(self._network.each(state)[0])
        return means.clamp(-1, 1), [one.softmax(dim=1) for one in logits]

    def _divided(self, outputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        means, *logits = outputs.split([self._size, *self._choices], dim=1)
        return means, logits

    def _joined(self, continuous: Tensor, choices: list[Tensor]) -> Tensor:
        indices = (one + offset for one, offset in zip(choices, self._offsets, strict=True))
        return torch.cat([continuous, *indices], dim=1)


def _deviations(values: Tensor) -> Tensor:
    """Each column's standard deviation around 0, by the median of those values that it has."""
    return DEVIATIONS_PER_MEDIAN * values.abs().nanmedian(dim=0).values.nan_to_num()


def _neighbourhood(states: Tensor, episodes: Tensor) -> tuple[KDTree, float]:
    """Some recorded states, and the distance from them within which the data has a state."""
    stride = len(states) // _MOST_STATES + 1
    kept, is_even = states[::stride].numpy(), (episodes[::stride] % 2 == 0).numpy()
    distances, _ = KDTree(kept[is_even]).query(kept[~is_even])
    return KDTree(kept), _DISTANCES * float(np.quantile(distances, 0.75)) + 1e-3
