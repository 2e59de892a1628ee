"""Pumps that rarely raise an alarm, and the rule that knows the right repair for each one.

    replayflow train examples/maintenance.py:env --run pumps --steps 1000000 \\
        --set collect.num_envs=256
    replayflow compare examples/maintenance.py:never pumps examples/maintenance.py:rule

One step in 500 has an alarm, whose eight readings say which of six repairs is right. Any other
action then costs 100, and a repair without an alarm costs 1. So the few rows that matter are lost
among the rest. Over an episode's 1,000 steps, `never` averages -200, and `rule` is perfect at 0.
"""

import numpy as np
from gymnasium import spaces

from replayflow import FunctionEnv

READINGS, REPAIRS, NO_REPAIR = 8, 6, 0
ALARM_CHANCE, BREAKDOWN_COST, NEEDLESS_REPAIR_COST = 0.002, 100.0, 1.0
SYMPTOMS = np.random.default_rng(7).normal(size=(READINGS, REPAIRS))
"""How strongly each reading speaks for each repair."""


def never(obs):
    """Repairs nothing."""
    return NO_REPAIR


def rule(obs):
    """The right repair at an alarm, and otherwise none. It takes one observation, or a batch."""
    has_alarm, readings = obs[..., 0] > 0, obs[..., 1:]
    return np.where(has_alarm, 1 + (readings @ SYMPTOMS).argmax(-1), NO_REPAIR)


def observe(rng, count):
    """New observations of `count` pumps: whether each has an alarm, and then its readings."""
    alarms = rng.random(count) < ALARM_CHANCE
    return np.column_stack([alarms, rng.normal(size=(count, READINGS))]).astype(np.float32)


def setup(info):
    return {"rng": info.rng, "obs": observe(info.rng, info.num_envs)}


def reset(data, mask):
    data["obs"][mask] = observe(data["rng"], mask.sum())
    return data["obs"][mask], data


def step(data, actions):
    obs, data["obs"] = data["obs"], observe(data["rng"], len(actions))
    cost = np.where(obs[:, 0] > 0, BREAKDOWN_COST, NEEDLESS_REPAIR_COST)
    reward = np.where(actions == rule(obs), 0.0, -cost)
    return data["obs"], reward, np.zeros(len(actions), bool), data


env = FunctionEnv(
    spaces.Box(-np.inf, np.inf, (1 + READINGS,)),
    spaces.Discrete(1 + REPAIRS),
    setup=setup,
    reset=reset,
    step=step,
    max_episode_steps=1000,
)
