"""A heated tank with a lagging heater and a changing draw of water, and two rules that run it.

    replayflow train examples/tank.py:Tank --run tank --baseline examples/tank.py:rule
    replayflow compare examples/tank.py:rule examples/tank.py:proportional tank --episodes 400

The action is the heater's power in W. The reward is minus the distance from the setpoint in
degrees Celsius. An episode has 100 steps of 20 seconds.
"""

import gymnasium
import numpy as np

STEPS, STEP_SECONDS = 100, 20
MOST_W, INLET_CELSIUS, JOULES_PER_LITRE_KELVIN = 9000, 12, 4186


def drawn_w(litres_a_minute, celsius):
    """The power that leaves with water at this temperature, which cold water replaces."""
    return litres_a_minute / 60 * JOULES_PER_LITRE_KELVIN * (celsius - INLET_CELSIUS)


class Tank(gymnasium.Env):
    """It observes the temperature, the setpoint, the heater's power, and the litres a minute."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gymnasium.spaces.Box(0, MOST_W, (1,), np.float32)

    def __init__(self, litres=20.0):
        self.litres = litres

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.celsius, self.setpoint, self.flow = self.np_random.uniform([35, 40, 0.5], [55, 55, 2])
        self.heater_w, self.now = 0.0, 0
        return self.observe(), {}

    def step(self, action):
        self.heater_w += 0.3 * (min(max(float(action[0]), 0), MOST_W) - self.heater_w)
        if self.np_random.random() < 0.04:
            self.flow = self.np_random.uniform(0.5, 2)
        joules = STEP_SECONDS * (self.heater_w - drawn_w(self.flow, self.celsius))
        self.celsius += joules / (self.litres * JOULES_PER_LITRE_KELVIN)
        self.now += 1
        return self.observe(), -abs(self.celsius - self.setpoint), False, self.now == STEPS, {}

    def observe(self):
        return np.float32([self.celsius, self.setpoint, self.heater_w, self.flow])


def proportional(obs):
    """A plain proportional controller."""
    celsius, setpoint = obs[:2]
    return np.clip([2500 + 600 * (setpoint - celsius)], 0, MOST_W)


def rule(obs):
    """Feeds the drawn power forward, and corrects for the error and for the heater's lag."""
    celsius, setpoint, heater_w, flow = obs
    needed_w = drawn_w(flow, setpoint)
    return np.clip(
        [needed_w + 4000 * (setpoint - celsius) + 1.5 * (needed_w - heater_w)], 0, MOST_W
    )
