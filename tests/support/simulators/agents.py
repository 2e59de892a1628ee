"""PettingZoo environments that are small enough to be worked out on paper."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Nim(AECEnv):
    """x and o take 1 or 2 of `pile` stones in turn. Taking the last pays 1, and the other -1.

    A move also pays the other player `toll`. A pile of None is drawn from 3 to 8. A `mask` forbids
    taking more than there is, and allows nothing out of turn, as PettingZoo's games do.
    """

    def __init__(self, pile=None, toll=0, mask=None, prizes=(1, -1), render_mode=None):
        self.metadata, self.possible_agents = {"name": "nim"}, ["x", "o"]
        self.first, self.toll, self.mask, self.prizes = pile, toll, mask, prizes

    def observation_space(self, agent):
        pile = spaces.Discrete(9)
        flags = spaces.MultiBinary(2)
        return spaces.Dict(pile=pile, action_mask=flags) if self.mask == "obs" else pile

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.pile = self.first or int(self.rng.integers(3, 9))
        self.agents, self.agent_selection = ["x", "o"], "x"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.note_masks()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        assert not self.mask or action < self.pile
        self.agent_selection = other = "o" if mover == "x" else "x"
        self.pile = max(self.pile - int(action) - 1, 0)
        won, lost = (0, 0) if self.pile else self.prizes
        self.rewards = {mover: won, other: lost + self.toll}
        self.terminations = dict.fromkeys(self.agents, not self.pile)
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()
        return self.note_masks()

    def observe(self, agent):
        is_masked = self.mask == "obs"
        return {"pile": self.pile, "action_mask": self.legal(agent)} if is_masked else self.pile

    def legal(self, agent):
        return np.int8(np.arange(2) < self.pile * (agent == self.agent_selection))

    def note_masks(self):
        masks = {agent: {"action_mask": self.legal(agent)} for agent in self.agents}
        self.infos = masks if self.mask == "info" else {agent: {} for agent in self.agents}

    def render(self):
        return np.full((16, 16, 3), 30 * self.pile, np.uint8)


def perfect(pile):
    """Leaves a multiple of 3 where it can."""
    return int(pile % 3 == 2)


def take_one(pile):
    return 0


class Shifts(ParallelEnv):
    """Agent 0 works moves 1 to 4. Agent 1 terminates after move 2. Agent 2 joins after move 1.

    An agent observes (its number, the moves so far). It earns 10 times its number, plus the moves,
    plus its action. All observations are written into one array.
    """

    def __init__(self, continuous=False, render_mode=None):
        self.metadata, self.possible_agents = {"name": "shifts"}, ["a0", "a1", "a2"]
        self.actions = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2)
        self.buffer = np.zeros((3, 2), np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.moves = ["a0", "a1"], 0
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.moves += 1
        shown = self.agents + ["a2"] * (self.moves == 1)
        rewards = {a: 10 * int(a[1]) + self.moves + np.sum(actions[a]) for a in actions}
        terminations = {agent: agent == "a1" and self.moves == 2 for agent in shown}
        truncations = dict.fromkeys(shown, self.moves == 4)
        self.agents = [agent for agent in shown if not (terminations[agent] or truncations[agent])]
        infos = {agent: {"cost": 1} for agent in shown}
        return self.observe(shown), rewards, terminations, truncations, infos

    def observe(self, agents):
        self.buffer[:] = [[number, self.moves] for number in range(3)]
        return {agent: self.buffer[int(agent[1])] for agent in agents}

    def render(self):
        return np.full((16, 16, 3), 50 * self.moves, np.uint8)


class Foreman(Shifts):
    """Agent 0 has three actions, where the others have two."""

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "a0" else 2)


class Pennies(ParallelEnv):
    """One move, in which `even` wins a penny from `odd` if both show the same side."""

    def __init__(self):
        self.metadata, self.possible_agents = {"name": "pennies"}, ["even", "odd"]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = ["even", "odd"]
        return {"even": 0, "odd": 1}, {}

    def step(self, actions):
        gain, self.agents = 1 if actions["even"] == actions["odd"] else -1, []
        return {}, {"even": gain, "odd": -gain}, {"even": True, "odd": True}, {}, {}
