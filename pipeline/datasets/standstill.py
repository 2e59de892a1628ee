"""Finds recorded steps whose `next_obs` is only a copy of their `obs`.

A simulator that changes its observation in place gives such logs. A sound step may stay in place
too, as against a wall, but then the next step begins there.
"""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.datasets.dataset import RESUMED
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.spaces.spaces import Spaces

_FEWEST_JUMPS = 3
_FEWEST_STEPS = 20
_WHOLE = "obs"


class StandstillCheck:
    """Counts the steps that stay in place although the next step begins elsewhere.

    It calls those jumps, and counts them for the whole observation and for each of its parts.
    """

    def __init__(self, spaces: Spaces, simulated: Rows | None, has_episodes: bool) -> None:
        self._spaces, self._has_episodes, self._steps = spaces, has_episodes, 0
        self._moves, self._jumps = Counter[str](), Counter[str]()
        self._simulated_moves: dict[str, float] = {}
        """The share of the simulator's random steps that change each part."""
        if simulated is not None and (goes_on := ~simulated["terminated"]).sum() >= _FEWEST_STEPS:
            moves = self._differences(simulated, 0)
            self._simulated_moves = {name: one[goes_on].mean() for name, one in moves.items()}

    def see(self, rows: Rows) -> None:
        """Takes in one block."""
        # No value is ever taken of the observation that an episode terminates in.
        goes_on = rows["discount"] > 0 if "discount" in rows else ~rows["terminated"]
        leads_on = (rows.get(RESUMED, np.False_) | ~np.roll(rows.get("truncated", ~goes_on), 1))[1:]
        self._steps += int(goes_on.sum())
        moves, jumps = self._differences(rows, 0), self._differences(rows, 1)
        for name, moved in moves.items():
            self._moves[name] += int((moved & goes_on).sum())
            self._jumps[name] += int((jumps[name] & leads_on & (goes_on & ~moved)[:-1]).sum())

    def fault(self) -> str | None:
        """Says what is wrong with the steps seen, or gives None."""
        for name, jumps in self._jumps.items():
            live = self._simulated_moves.get(name)
            never_moves, has_jumps = not self._moves[name], jumps >= _FEWEST_JUMPS
            if self._has_episodes:
                is_often = live == 1 and jumps > self._steps / 10
                is_copy = has_jumps and ((never_moves and live != 0) or is_often)
            else:
                # Lone steps may come in any order, so a part that is constant jumps too.
                must_move = live != 0 if name == _WHOLE else live == 1
                is_copy = has_jumps and never_moves and must_move
            is_frozen = name == _WHOLE and never_moves and live == 1
            if is_copy or (is_frozen and self._steps >= _FEWEST_STEPS):
                return (
                    f"next_{name} equals {name} in {self._steps - self._moves[name]:,} of "
                    f"{self._steps:,} steps, so it is not where those steps led. If the simulator "
                    "changes its observation in place, copy each one as you record it"
                )
        return None

    def _differences(self, rows: Rows, later: int) -> dict[str, NDArray[np.bool_]]:
        """Whether each row's next observation differs from the observation `later` rows on."""
        parts = {}
        for part in self._spaces.seen:
            obs = rows[part.name][later:]
            differs = rows[f"next_{part.name}"][: len(obs)] != obs
            parts[part.name] = differs.any(axis=tuple(range(1, differs.ndim)))
        return {_WHOLE: np.any(list(parts.values()), axis=0)} | parts
