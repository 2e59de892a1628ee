"""Three rovers that have to cover three sites, as a PettingZoo environment, with a simple rule.

    replayflow train examples/rovers.py:Rovers --steps 500000 --run rovers
    replayflow compare examples/rovers.py:rule rovers

Each rover sees the sites, nearest first, and the other two rovers, all relative to itself. It stays
or drives 6 m along an axis. All get the same reward: minus the sum of the distances from each site
to the rover nearest to it. An episode has 25 moves. It needs the `pettingzoo` extra.
"""

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

MOVES = 6.0 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
TEAM_MATES = np.array([[1, 2], [2, 0], [0, 1]])
OBSERVATIONS = gymnasium.spaces.Box(-np.inf, np.inf, (10,), np.float32)
ACTIONS = gymnasium.spaces.Discrete(len(MOVES))


class Rovers(ParallelEnv):
    """The rovers and the sites start anywhere on a field of 100 m by 100 m."""

    def __init__(self):
        self.metadata = {"name": "rovers"}
        self.possible_agents = ["a", "b", "c"]
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.moves = list(self.possible_agents), 0
        self.places, self.sites = self.rng.uniform(0, 100, (2, 3, 2))
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.places = self.places + MOVES[[actions[agent] for agent in self.agents]]
        self.moves += 1
        distances = np.abs(self.sites[:, None] - self.places).sum(axis=2)
        reward, is_over = -distances.min(axis=1).sum(), self.moves == 25
        rewards, terminations, truncations = (
            dict.fromkeys(self.agents, value) for value in (reward, False, is_over)
        )
        obs, infos = self.observe(), {agent: {} for agent in self.agents}
        if is_over:
            self.agents = []
        return obs, rewards, terminations, truncations, infos

    def observe(self):
        sites = self.sites - self.places[:, None]
        nearest_first = np.abs(sites).sum(axis=2).argsort(axis=1)
        sites = np.take_along_axis(sites, nearest_first[..., None], axis=1)
        seen = np.concatenate([sites, self.places[TEAM_MATES] - self.places[:, None]], axis=1)
        return dict(zip(self.agents, np.float32(seen).reshape(3, 10), strict=True))


def rule(obs):
    """Each rover drives to the site nearest to it, even if another is there already."""
    return np.abs(obs[:2] - MOVES).sum(axis=1).argmin()
