"""Two inventory tasks with joint actions. Each reward is minus a day's costs.

    replayflow train examples/inventory.py:shop --steps 150000
    replayflow train examples/inventory.py:suppliers --steps 40000

`shop` orders 0 to 7 units of each of three products, which arrive the next day. `suppliers` buys
any amount of one product: for the next day, or at a premium for the same day.
"""

import numpy as np
from gymnasium import spaces

from replayflow import FunctionEnv

DAYS, SHELF = 50, 20.0
HOLDING_COST, SHORTAGE_COST, PREMIUM = 0.1, 1.0, 0.1
MEAN_DEMANDS = (2, 3, 4)
NEXT_DAY, SAME_DAY = 0, 1


def stocks_of(products):
    """Makes the `setup` function for a task with this many products."""

    def setup(info):
        return {"rng": info.rng, "stock": np.zeros((info.num_envs, products), np.float32)}

    return setup


def reset(data, mask):
    """Gives the instances that `mask` marks a random stock, and returns their observations."""
    data["stock"][mask] = data["rng"].integers(0, 8, data["stock"][mask].shape)
    return data["stock"][mask] / SHELF, data


def day(data, demand, arriving_first, arriving_after):
    """Plays one day, and returns its costs. Demand that the stock cannot meet is lost.

    Goods arrive either before the day's demand, or after it.
    """
    stock = np.minimum(data["stock"] + arriving_first, SHELF)
    left, short = np.maximum(stock - demand, 0), np.maximum(demand - stock, 0)
    data["stock"][:] = np.minimum(left + arriving_after, SHELF)
    return (HOLDING_COST * left + SHORTAGE_COST * short).sum(axis=1)


def shop_step(data, orders):
    costs = day(data, data["rng"].poisson(MEAN_DEMANDS, orders.shape), 0, orders)
    return data["stock"] / SHELF, -costs, np.zeros(len(costs), bool), data


def suppliers_step(data, action):
    quantity = action["quantity"]
    rushed = quantity * (action["supplier"][:, None] == SAME_DAY)
    demand = data["rng"].gamma(4, 1, quantity.shape)
    costs = day(data, demand, rushed, quantity - rushed) + PREMIUM * rushed[:, 0]
    return data["stock"] / SHELF, -costs, np.zeros(len(costs), bool), data


shop = FunctionEnv(
    spaces.Box(0, 1, (3,)),
    spaces.MultiDiscrete([8, 8, 8]),
    setup=stocks_of(3),
    reset=reset,
    step=shop_step,
    max_episode_steps=DAYS,
)
suppliers = FunctionEnv(
    spaces.Box(0, 1, (1,)),
    spaces.Dict(supplier=spaces.Discrete(2), quantity=spaces.Box(0, 10, (1,))),
    setup=stocks_of(1),
    reset=reset,
    step=suppliers_step,
    max_episode_steps=DAYS,
)
