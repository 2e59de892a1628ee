"""The simulator of the stored runs in `formats/fixed-unit-N.json`, which must stay as it is."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Panel(gymnasium.Env):
    """Has the parts that early releases standardized otherwise than today's does.

    Those are truth values in a Box, more than three readings, and readings that hardly vary or
    never do.
    """

    observation_space = spaces.Dict(
        flags=spaces.Box(0, 1, (2,), bool), readings=spaces.Box(-np.inf, np.inf, (5,))
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        reward = -40 * float(abs(action[0] - self.obs["flags"][0] + 0.5))
        return self._observe(), reward, False, self.steps == 10, {}

    def _observe(self):
        readings = self.np_random.normal(0, [1, 30, 0.01, 1e-5, 0]).astype(np.float32)
        self.obs = {"flags": self.np_random.random(2) < 0.3, "readings": readings}
        return self.obs


def observations():
    """A batch in which even the reading that never varied does."""
    waves = np.sin(np.arange(16 * 7.0) ** 2).reshape(16, 7)
    return {
        "flags": waves[:, :2] > 0,
        "readings": np.float32(waves[:, 2:] * [1, 30, 0.01, 1e-4, 1e-4]),
    }
