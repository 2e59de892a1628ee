"""Reach a goal on a small square without falling off it: a Dict observation and three outcomes.

    replayflow train examples/goal_reaching.py:env --steps 40000 \\
        --set metrics.custom=examples/goal_reaching.py:distance_to_goal
"""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from replayflow import FunctionEnv

NOT_DONE, FAILURE, TIMEOUT, SUCCESS = -1, 0, 1, 2
MOVES = 0.1 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)], np.float32)
GOAL_RADIUS = 0.15
STEP_COST = 0.1
TIME_LIMIT = 50


def setup(info):
    """Makes the state of all the instances, as arrays with one entry for each."""
    points = np.zeros((2, info.num_envs, 2), np.float32)
    steps = np.zeros(info.num_envs, int)
    return SimpleNamespace(rng=info.rng, position=points[0], goal=points[1], steps=steps)


def reset(data, mask):
    """Begins a new episode in the instances that `mask` marks, and returns their observations."""
    data.position[mask], data.goal[mask] = data.rng.uniform(-0.8, 0.8, (2, mask.sum(), 2))
    data.steps[mask] = 0
    reason = np.full(mask.sum(), NOT_DONE)
    return {"position": data.position[mask], "goal": data.goal[mask], "aux": reason}, data


def step(data, actions):
    """Moves each instance. It is paid for nearing its goal, and pays for falling off."""
    before = np.linalg.norm(data.goal - data.position, axis=1)
    data.position += MOVES[actions]
    data.steps += 1
    distance = np.linalg.norm(data.goal - data.position, axis=1)
    arrived, fell = distance < GOAL_RADIUS, (np.abs(data.position) > 1).any(axis=1)
    reason = np.select(
        [arrived, fell, data.steps >= TIME_LIMIT], [SUCCESS, FAILURE, TIMEOUT], NOT_DONE
    )
    rewards = before - distance + arrived - 2 * fell - STEP_COST
    # `aux` tells replayflow how the episode ended. No network sees it.
    obs = {"position": data.position, "goal": data.goal, "aux": reason}
    return obs, rewards, arrived | fell, data


env = FunctionEnv(
    spaces.Dict(
        position=spaces.Box(-1.2, 1.2, (2,)),
        goal=spaces.Box(-1, 1, (2,)),
        aux=spaces.Discrete(4, start=NOT_DONE),
    ),
    spaces.Discrete(len(MOVES)),
    setup=setup,
    reset=reset,
    step=step,
    max_episode_steps=TIME_LIMIT,
)


def distance_to_goal(obs, action, next_obs, info):
    """A custom metric: one value for each instance. Events carry the recent mean."""
    return np.linalg.norm(next_obs["goal"] - next_obs["position"], axis=1)
