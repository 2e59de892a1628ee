"""The simulator of `benchmarks.collectors`.

Each collector imports this module, so all that it imports counts towards a collector's memory.
"""

import time
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv

STEP_SECONDS = 0.02


class SlowCartPole(CartPoleEnv):
    """A CartPole whose steps take time but no CPU, so that many collectors fit on few cores."""

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return super().step(action)
