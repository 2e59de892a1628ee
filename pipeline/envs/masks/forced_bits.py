"""Finds a mask of a MultiBinary action that never leaves a choice.

In Gymnasium's form, 0 and 1 force a bit off and on, and 2 leaves it free. A mask of truth values,
meant as "may be on", has no 2, so the action would always equal the mask.
"""

import time
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from numpy.typing import NDArray

from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.spaces.actions import Actions
from replayflow.pipeline.spaces.masks import OBS_MASK, forces_every_bit
from replayflow.pipeline.spaces.nesting import dotted, members
from replayflow.pipeline.spaces.spaces import Spaces

_ENOUGH_MASKS = 1000
_LEAST_STEPS, _SECONDS = 30, 10


class ForcedBits:
    """Watches masks until each MultiBinary part of the action has had a bit left free."""

    def __init__(self, actions: Actions, mask: str, remedy: str = "") -> None:
        """`mask` is the name by which an error calls the mask, and `remedy` ends that error."""
        self._remedy = remedy
        self._columns: dict[str, slice] = {}
        self._has_others = not all(getattr(part, "binary", False) for part in actions.parts)
        self._forced_on: set[str] = set()
        self._seen = start = 0
        for part in actions.discrete_parts:
            if part.binary:
                self._columns[dotted(mask, part.path)] = slice(start, start + 2 * part.width)
            start += sum(part.sizes)

    @property
    def in_doubt(self) -> bool:
        """Whether some part has yet to have a bit left free."""
        return bool(self._columns)

    def see(self, legal: NDArray[np.bool_]) -> None:
        """Takes the masks of one step, with shape (instances, choices).

        It raises once enough steps have left no choice.
        """
        for name, columns in list(self._columns.items()):
            off, on = legal[:, columns].reshape(-1, 2).T
            if (off & on).any():
                del self._columns[name]
                self._has_others = True
            elif on.any():
                self._forced_on.add(name)
        self._seen += 1
        if self._seen >= _ENOUGH_MASKS:
            self.judge()

    def judge(self, finding: str = "") -> None:
        """Refuses a part that has had no choice so far.

        A part that is only ever forced off means the same in both readings of a mask, so it may
        stay beside other parts.
        """
        finding = finding or f"left no bit free in {self._seen:,} steps"
        for name in self._columns:
            if name in self._forced_on or not self._has_others:
                raise forces_every_bit(f"{name} {finding}", self._remedy)


def check_declared_mask(spaces: Spaces, observation_space: Any) -> None:
    """Refuses a mask in the observation whose space has no room for a 2. It takes no step."""
    highest = {
        dotted("obs", path): np.broadcast_to(_highest(leaf), leaf.shape)[None]
        for path, leaf in members(observation_space)
        if dotted("obs", path) in {part.name for part in spaces.mask_parts}
    }
    bits = ForcedBits(spaces.actions, OBS_MASK)
    bits.see(spaces.legal(highest, np))
    bits.judge("has a space with no room for a 2")


def _highest(space: Any) -> Any:
    if isinstance(space, Box):
        return space.high
    return space.start + space.nvec - 1 if isinstance(space, MultiDiscrete) else 1


def check_forced_bits(stepper: Stepper) -> None:
    """Takes random steps until the mask leaves a choice, and refuses it if it never does."""
    spaces, rng = stepper.spaces, np.random.default_rng(0)
    if spaces.mask is None or not any(part.binary for part in spaces.actions.discrete_parts):
        return
    stepper.reset(0)
    bits = ForcedBits(spaces.actions, spaces.mask, "If bits come free later, set env.check=false.")
    deadline = time.monotonic() + _SECONDS
    for steps in range(_ENOUGH_MASKS):
        bits.see(spaces.legal(stepper.obs, np))
        if not bits.in_doubt or (steps >= _LEAST_STEPS and time.monotonic() > deadline):
            break
        stepper.step(stepper.random_actions(rng))
    bits.judge()
