"""From a plant's logs to a policy, with no simulator.

    replayflow train --preload examples/tank_logs.csv --config examples/tank_logs.toml --run logs
    replayflow estimate logs
    replayflow export logs --out policy.pt2

`tank_logs.csv` has 80 batches of a heated tank under a proportional controller, with 600 W of
dither. Its numbers are simulated: `python examples/tank_logs.py` writes it again from `tank.py`.
So this example can also be checked against the truth, as a real plant's cannot:

    replayflow compare examples/tank.py:proportional logs --env examples/tank.py:Tank
"""

from pathlib import Path

import numpy as np
import pandas as pd

BATCHES, DITHER_W = 80, 600


def reward(table):
    """Minus the distance from the setpoint that each row's power has led to, in the next row."""
    return -(table["celsius"] - table["setpoint"]).abs().shift(-1)


def record():
    """The log of a tank that runs one batch an hour."""
    from tank import MOST_W, STEP_SECONDS, STEPS, Tank, proportional

    tank, rng, rows = Tank(), np.random.default_rng(0), []
    for batch in range(BATCHES):
        obs, start = (
            tank.reset(seed=batch)[0],
            pd.Timestamp("2026-03-02") + pd.Timedelta(hours=batch),
        )
        for step in range(STEPS + 1):
            power = (proportional(obs) + rng.normal(0, DITHER_W)).clip(0, MOST_W).round()
            rows.append((start + pd.Timedelta(seconds=step * STEP_SECONDS), batch, *obs, *power))
            obs = tank.step(power)[0]
    columns = ("time", "batch", "celsius", "setpoint", "heater_w", "flow", "power_w")
    return pd.DataFrame(rows, columns=columns)


if __name__ == "__main__":
    record().to_csv(Path(__file__).with_suffix(".csv"), index=False, float_format="%.4g")
