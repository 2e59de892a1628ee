"""A home battery over one day of 96 quarter hours, and a hand-written rule that runs it.

    replayflow train examples/battery.py:Battery --run battery --steps 500000 \\
        --baseline examples/battery.py:rule
    replayflow compare examples/battery.py:rule battery --episodes 1000

The action is the charging power in W, and the reward is minus the bill in EUR. The grid connection
must not carry more than 6 kW. `info["cost"]` has the energy above that limit in Wh, for which the
reward also has a penalty, and `info["bill"]` has the bill alone.
"""

import gymnasium
import numpy as np

STEPS, STEP_HOURS = 96, 0.25
CAPACITY_WH, MOST_W, EFFICIENCY = 10_000.0, 5_000.0, 0.95
GRID_LIMIT_W, FEED_IN_EUR_PER_KWH = 6_000.0, 0.05
HOURS = np.arange(STEPS) * STEP_HOURS


def bump(hour, width):
    """A bell curve over the day, which is 1 at `hour`."""
    return np.exp(-0.5 * ((HOURS - hour) / width) ** 2)


def draw_day(rng):
    """Returns each step's price in EUR/kWh, solar power in W, and load in W."""
    price = 0.22 + rng.uniform(0.05, 0.15) * bump(8, 1.5) + rng.uniform(0.1, 0.3) * bump(19, 2)
    dips = -rng.uniform(0.03, 0.12) * bump(3, 2) - rng.uniform(0, 0.08) * bump(13, 2)
    price += dips + rng.normal(0, 0.005, STEPS)
    sun = np.clip(np.sin((HOURS - 6) / 13 * np.pi), 0, None) ** 2
    solar = rng.uniform(500, 6000) * sun * rng.uniform(0.8, 1, STEPS)
    load = 400 + 1200 * bump(7.5, 1) + 2000 * bump(19, 1.8) + rng.gamma(2, 100, STEPS)
    if rng.random() < 0.5:  # On half of the evenings, a car charges for 90 minutes.
        start = rng.integers(68, 88)
        load[start : start + 6] += 4600
    return price, solar, load


class Battery(gymnasium.Env):
    """It observes the step, the charge, the price, the solar power, the load, and three prices
    to come: in 1, 3 and 6 hours. `penalty` is in EUR for each kWh above the grid's limit.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,), np.float64)
    action_space = gymnasium.spaces.Box(-MOST_W, MOST_W, (1,), np.float32)

    def __init__(self, penalty=5.0):
        self.penalty = penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.solar, self.load = draw_day(self.np_random)
        self.now, self.charge_wh = 0, 2000.0
        return self.observe(), {}

    def step(self, action):
        emptying_w = -self.charge_wh * EFFICIENCY / STEP_HOURS
        filling_w = (CAPACITY_WH - self.charge_wh) / EFFICIENCY / STEP_HOURS
        power_w = min(max(float(action[0]), -MOST_W, emptying_w), MOST_W, filling_w)
        stored_w = power_w * EFFICIENCY if power_w > 0 else power_w / EFFICIENCY
        self.charge_wh += STEP_HOURS * stored_w
        grid_w = self.load[self.now] - self.solar[self.now] + power_w
        price = self.price[self.now] if grid_w > 0 else FEED_IN_EUR_PER_KWH
        bill = grid_w * STEP_HOURS / 1000 * price
        excess_wh = max(abs(grid_w) - GRID_LIMIT_W - 1, 0) * STEP_HOURS
        self.now += 1
        reward = -bill - self.penalty * excess_wh / 1000
        return self.observe(), reward, self.now == STEPS, False, {"cost": excess_wh, "bill": bill}

    def observe(self):
        at = min(self.now, STEPS - 1)
        ahead = [self.price[min(at + steps, STEPS - 1)] for steps in (4, 12, 24)]
        now = [self.now, self.charge_wh, self.price[at], self.solar[at], self.load[at]]
        return np.array([*now, *ahead])


def rule(obs):
    """Stores the sun, tops up on cheap nights, discharges at high prices, and keeps a reserve for
    the car.
    """
    step, charge_wh, price, solar_w, load_w = obs[:5]
    needed_w = load_w - solar_w
    if needed_w < 0:
        power_w = -needed_w
    elif step < 24 and price < 0.18 and charge_wh < 4000:
        power_w = 2000
    elif 52 <= step < 66 and charge_wh < 9000:
        power_w = 3000
    elif step >= 88 or (price > 0.26 and (step < 48 or charge_wh > 2500)):
        power_w = -needed_w
    else:
        power_w = 0
    return np.float32([np.clip(min(power_w, GRID_LIMIT_W - needed_w), -MOST_W, MOST_W)])
