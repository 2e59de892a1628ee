"""Plays recorded episodes again under other actions, with the luck that they had.

Whatever the model does not explain of a recorded step is taken as chance: a disturbance, a new
setpoint, the weather. That is added to the model's prediction for the same step under the new
action (Buesing et al. 2019). So the recorded actions give exactly the recorded episode, and the
model has to be right only about the difference that another action makes.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from replayflow.pipeline.roles.estimate.coding import Steps
from replayflow.pipeline.roles.estimate.plant import MEMBERS, Plant

_FARTHEST_STATE = 30
"""States are kept within so many standard deviations, so that no sum overflows."""
_GONE = 1e-3
_SEEN_STEPS = 100


class Replayed(NamedTuple):
    """The episodes under other actions, in each member of the model."""

    returns: Tensor
    """(members, episodes)"""
    state: Tensor
    """Evenly spaced states of all the episodes."""
    action: Tensor
    weight: Tensor
    """The chance that the episode had lasted up to each of those states."""


def replay(
    steps: Steps, plant: Plant, act: Callable[[Tensor], Tensor], horizon: int = 0
) -> Replayed:
    """Plays each episode from its first state, with the actions that `act` gives for states.

    An episode that was cut off lasts as long as it did. One that ended of itself may last as long
    as the longest, with the luck of the steps that follow it in the data. With `horizon`, all may
    last that long.
    """
    lengths, fitted = steps.lengths, plant.fitted
    firsts, longest = lengths.cumsum(0) - lengths, horizon or int(lengths.max())
    horizons = lengths.masked_fill(steps.terminated[firsts + lengths - 1] | bool(horizon), longest)
    luck = (plant.recorded - fitted.change) * plant.is_known
    # What is left over of an ending, such as a crash's penalty, belongs to that ending.
    final = luck[:, steps.terminated, -1].mean(dim=1, keepdim=True).nan_to_num()
    luck[:, steps.terminated, -1] = 0
    least, most = steps.reward.min(), steps.reward.max()
    state, alive = steps.state[firsts].expand(MEMBERS, -1, -1), torch.ones(MEMBERS, len(firsts))
    returns, seen = torch.zeros_like(alive), []
    for time in range(longest):
        if (alive := alive * (time < horizons)).max() < _GONE:
            break
        action = act(state.flatten(0, 1)).unflatten(0, (MEMBERS, -1))
        if time % (longest // _SEEN_STEPS + 1) == 0:
            seen.append([one.flatten(0, 1) for one in (state, action, alive)])
        outcome = plant(state, action)
        change = outcome.change + luck[:, (firsts + time) % len(steps.reward)]
        reward = change[..., -1] + outcome.ending * final
        returns += alive * reward.clamp(2 * least - most, 2 * most - least)
        alive = alive * (1 - outcome.ending)
        state = (state + change[..., :-1]).clamp(-_FARTHEST_STATE, _FARTHEST_STATE)
    return Replayed(returns, *map(torch.cat, zip(*seen, strict=True)))
