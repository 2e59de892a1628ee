"""A step of some instances and the summary of an episode, whoever has taken or recorded them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.envs.infos import (
    Outcome,
)
from replayflow.pipeline.spaces.actions import Named
from replayflow.pipeline.spaces.spaces import Observations

Mask = NDArray[np.bool_]
Seat = tuple[int, Hashable]
"""The number of an instance, and the name of one of its agents, or None if it has only one."""


class Episode(NamedTuple):
    """The summary of an episode that has ended."""

    total_reward: float
    length: int
    outcome: Outcome | None
    info_sums: Mapping[str, float] = {}
    """The sum of each number in its steps' info. Only evaluations have these."""
    is_cut_off: bool = False
    """Whether an evaluation gave up on it, since it did not end."""


class Turns(NamedTuple):
    """Whose turn it was in a step of worlds, in each of which one of several agents has acted."""

    acted: Sequence[Seat]
    following: Sequence[Seat]
    """For each instance, the agent that is to act next."""
    closed: "Step | None"
    """The agents' transitions that the step has completed, in place of instances, if any. Each
    runs from an agent's action to its own next turn, with all that it has earned in between."""


@dataclass(slots=True)
class Step:
    """One step of every instance. Each array has the instances along its first axis."""

    obs: Observations
    action: Named
    reward: NDArray[np.float64]
    next_obs: Observations
    """Where the step led. For an episode's last step that is never the next episode's start."""
    terminated: Mask
    truncated: Mask
    valid: Mask
    """False for an instance whose step was only a reset, as under NEXT_STEP, and no transition."""
    info: Mapping[str, Any]
    episodes: Mapping[int, Episode]
    """The episodes that this step ended, by instance."""
    infos: Sequence[Mapping[str, Any]] | None = None
    """Each instance's own info, whole. Hindsight and the user's rules read it."""
    state: NDArray[np.float32] | None = None
    """The recurrent state before `obs`, or None for zeros. Only sequence rows read it."""
    turns: Turns | None = None
    """Only a step of worlds has these. Its `next_obs` may then be another agent's."""
    seats: Sequence[Seat] | None = None
    """Whose each transition is, if this step is the `closed` of another's `turns`."""

    @property
    def transitions(self) -> "Step | None":
        """What can be learned from: the step itself, or the transitions that it has closed."""
        return self if self.turns is None else self.turns.closed

    def info_of(self, instance: int) -> Mapping[str, Any]:
        """The whole info of one instance, or an empty one if the stepper does not keep them."""
        return {} if self.infos is None else self.infos[instance]
