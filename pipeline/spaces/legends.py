"""What a Box says of its elements beyond their number: their bounds, and perhaps their names.

No result depends on a legend. It documents the inputs and outputs of a policy's export in C.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box
from gymnasium.spaces import Sequence as Set
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.spaces.nesting import dotted, members

_MOST_LISTED = 256
"""Of a Box with more elements, only the lowest and the highest bound are kept."""
_NAMES = "element_names"


def named(box: Box, names: Sequence[str]) -> Box:
    """Gives `box` a name for each element, or none, and returns it."""
    is_text = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not is_text or len(names) not in (0, box.low.size):
        raise ValueError(f"its names must be a list of {box.low.size} texts")
    setattr(box, _NAMES, tuple(names))
    return box


class Legend(BaseModel):
    """The bounds and names of a Box's elements. A single bound is that of all, and None is none."""

    model_config = ConfigDict(frozen=True)

    low: tuple[float | None, ...] = (None,)
    high: tuple[float | None, ...] = (None,)
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, space: Any) -> Self | None:
        """The legend of a Box or of a set's members, or None for any other space."""
        box = space.feature_space if isinstance(space, Set) else space
        if not isinstance(box, Box) or not box.low.size:
            return None
        low, high = _listed(box.low, box.low.min()), _listed(box.high, box.high.max())
        return cls(low=low, high=high, names=getattr(box, _NAMES, ()))

    def element(self, index: int) -> tuple[str | None, float | None, float | None]:
        """The name and the bounds of the element at this place of the flattened Box."""
        name = self.names[index] if self.names else None
        return name, self.low[index % len(self.low)], self.high[index % len(self.high)]

    def widest(self) -> tuple[float | None, float | None]:
        """The bounds within which all its elements lie."""
        low, high = np.array(self.low, float).min().item(), np.array(self.high, float).max().item()
        return None if math.isnan(low) else low, None if math.isnan(high) else high


def legends_of(observation_space: Any, action_space: Any) -> dict[str, Legend]:
    """The legend of each Box in two Gymnasium spaces, by the name of its part."""
    return {
        dotted(root, path): legend
        for root, space in (("obs", observation_space), ("action", action_space))
        for path, member in members(space)
        if (legend := Legend.of(member))
    }


def _listed(bounds: NDArray[Any], widest: Any) -> tuple[float | None, ...]:
    is_one = bounds.size > _MOST_LISTED or np.all(bounds == widest)
    values = [float(one) for one in ([widest] if is_one else bounds.ravel())]
    return tuple(one if math.isfinite(one) else None for one in values)
