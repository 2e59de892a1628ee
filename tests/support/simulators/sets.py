"""Simulators whose observation has a set."""

import gymnasium
import numpy as np
from gymnasium import spaces

MEMBER = spaces.Box(-np.inf, np.inf, (2,), np.float32)


class Auction(gymnasium.Env):
    """Offers 0 to `most` lots, each with a price and a size, and a budget.

    Picking a lot earns its price, and picking one that is not there is an error. With `mask`, the
    lots that are larger than the budget are forbidden, but for the smallest. It ends in 5 steps.
    """

    def __init__(self, most=4, mask=None, continuous=False, stack=True):
        self.most, self.mask, self.continuous, self.stack = most, mask, continuous, stack
        members = {"lots": spaces.Sequence(MEMBER, stack=stack), "budget": spaces.Box(0, 1, (1,))}
        in_obs = {"action_mask": spaces.MultiBinary(most)} if mask == "obs" else {}
        self.observation_space = spaces.Dict(members | in_obs)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(most)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.offer()

    def step(self, action):
        if self.continuous or not len(self.lots):
            reward = 0.0
        else:
            assert self.allowed[action]
            reward = float(self.lots[action, 0] - 1000)
        self.steps += 1
        obs, info = self.offer()
        return obs, reward, self.steps == 5, False, info

    def offer(self):
        rng = self.np_random
        self.lots = np.float32(rng.random((rng.integers(self.most + 1), 2)) + np.array([1000, 0]))
        sizes, budget = self.lots[:, 1], rng.random(1, np.float32)
        self.allowed = (sizes <= max(budget[0], sizes.min(initial=1))) | (self.mask is None)
        obs = {"lots": self.lots if self.stack else tuple(self.lots), "budget": budget}
        if self.mask == "obs":
            obs["action_mask"] = np.pad(self.allowed, (0, self.most - len(sizes))).astype(np.int8)
        if self.mask in (None, "obs"):
            return obs, {}
        if self.mask == "method":
            self.action_masks = self.allowed.copy
            return obs, {"sale": {"lots": len(sizes), "sizes": sizes}}
        return obs, {"action_mask" if self.mask == "info" else self.mask: self.allowed}


def auctions(num_envs):
    """Gymnasium's own vector environment of them, whose sets are tuples."""
    return gymnasium.vector.SyncVectorEnv([lambda: Auction(stack=False)] * num_envs)


def dearest(obs):
    """The best rule for an `Auction` without a mask."""
    return int(np.argmax([price for price, _ in obs["lots"]] or [0]))
