"""Brings PettingZoo's two interfaces to one form, in which the agents act one after another."""

import copy
import math
import sys
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import one_number

Agent = Hashable
"""An agent's name, as its environment gives it."""


class TimeStep(NamedTuple):
    """What one agent is shown when its turn comes, or when its episode has ended."""

    agent: Agent
    obs: Any
    """It may be None for an agent that has terminated."""
    reward: float
    """All that the agent has earned since its last action."""
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    clock: int
    """The number of times that the environment has moved in this episode."""

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated


class Roster(NamedTuple):
    """All the agents that an environment may have."""

    spaces: dict[Agent, tuple[Any, Any]]
    """The observation space and the action space of each."""
    takes_turns: bool
    """Whether an agent may see what another has just done, as it cannot if all act at once."""


class World(ABC):
    """One PettingZoo environment.

    `reset` and `step` return the time steps of the agents whose episodes have just ended, and last
    that of the agent which is to act next. If there is no such agent, the world's episode is over.
    """

    def __init__(self, env: Any, limit: int | None, takes_turns: bool) -> None:
        """Wraps `env`, and truncates its episodes after `limit` steps of an agent."""
        if not (agents := getattr(env, "possible_agents", None)):
            raise InputError(f"{type(env).__name__} must list its agents in possible_agents.")
        spaces = {one: (env.observation_space(one), env.action_space(one)) for one in agents}
        self.env, self.roster = env, Roster(spaces, takes_turns)
        self.metadata = getattr(env, "metadata", {})
        self._limit, self._clock = limit or math.inf, 0

    @abstractmethod
    def reset(self, *, seed: int | None = None) -> list[TimeStep]:
        """Begins an episode."""

    @abstractmethod
    def step(self, action: Any) -> list[TimeStep]:
        """Takes the action of the agent whose turn it is."""

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _time_step(
        self, agent: Agent, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> TimeStep:
        if agent not in self.roster.spaces:
            raise InputError(f"The agent {agent!r} is not in possible_agents.")
        if obs is None and not terminated:
            raise InputError(f"The agent {agent!r} has no observation, and has not terminated.")
        if not math.isfinite(reward := one_number(f"step: the reward of {agent!r}", reward)):
            raise InputError(f"step: the reward of {agent!r} is {reward}; expected a finite one.")
        if terminated or truncated:  # The environment may move on before this is read.
            obs, info = copy.deepcopy(obs), copy.copy(info)
        ends = bool(terminated), bool(truncated and not terminated)
        return TimeStep(agent, obs, reward, *ends, info or {}, self._clock)


class _Parallel(World):
    """A `ParallelEnv`. It moves once all of its agents have been asked for their actions."""

    def reset(self, *, seed: int | None = None) -> list[TimeStep]:
        obs, infos = _dicts("reset", self.env.reset(seed=seed), "observations, infos")
        self._clock, self._actions = 0, dict[Agent, Any]()
        self._waiting = deque(
            self._time_step(agent, obs.get(agent), 0, False, False, infos.get(agent))
            for agent in self.env.agents
        )
        return self._next_turn()

    def step(self, action: Any) -> list[TimeStep]:
        self._actions[self._waiting.popleft().agent] = action
        return self._next_turn() if self._waiting else self._move()

    def _move(self) -> list[TimeStep]:
        actions, self._actions = self._actions, {}
        names = "observations, rewards, terminations, truncations, infos"
        results = _dicts("step", self.env.step(dict(actions)), names)
        self._clock += 1
        obs, rewards, terminations, truncations, infos = results
        present, ended = dict.fromkeys(self.env.agents), list[TimeStep]()
        for agent in present | actions:
            terminated, truncated = terminations.get(agent), truncations.get(agent)
            if agent not in actions and (terminated or truncated):
                continue  # It has ended before, and the environment still lists it.
            if agent not in present and not (terminated or truncated):
                raise InputError(
                    f"step: {agent!r} has left env.agents, but is neither terminated nor truncated."
                )
            reward = rewards.get(agent, None if agent in actions else 0)
            truncated = truncated or self._clock >= self._limit
            shown = self._time_step(
                agent, obs.get(agent), reward, terminated, truncated, infos.get(agent)
            )
            (ended if shown.has_ended else self._waiting).append(shown)
        return ended + self._next_turn()

    def _next_turn(self) -> list[TimeStep]:
        return [self._waiting[0]] if self._waiting else []


class _Cycle(World):
    """An `AECEnv`, which moves with every action."""

    def reset(self, *, seed: int | None = None) -> list[TimeStep]:
        self.env.reset(seed=seed)
        self._clock, self._turns = 0, Counter[Agent]()
        return self._next_turn()

    def step(self, action: Any) -> list[TimeStep]:
        self.env.step(action)
        self._clock += 1
        return self._next_turn()

    def _next_turn(self) -> list[TimeStep]:
        env, ended = self.env, dict[Agent, TimeStep]()
        while env.agents:
            if (agent := env.agent_selection) in ended:
                raise InputError(
                    f"step(None) has not removed {agent!r}, whose episode has ended. Call "
                    "self._was_dead_step(action) for such an agent."
                )
            shown = self._time_step(agent, *env.last())
            if not shown.has_ended:
                self._turns[agent] += 1
                is_in_time = self._turns[agent] <= self._limit
                return [*ended.values(), *([shown] if is_in_time else self._truncate_all())]
            ended[agent] = shown
            env.step(None)
        return list(ended.values())

    def _truncate_all(self) -> list[TimeStep]:
        """The time steps that `last` would give if the environment had truncated every agent."""
        env = self.env
        rewards, terminations = env._cumulative_rewards, env.terminations
        return [
            self._time_step(
                one, env.observe(one), rewards[one], terminations[one], True, env.infos[one]
            )
            for one in env.agents
        ]


def has_agents(env: Any) -> bool:
    """Whether `env` is PettingZoo's. That package is imported only by the user's own code."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.ParallelEnv | zoo.AECEnv)


def world_of(env: Any, limit: int | None) -> World:
    """The world of a PettingZoo environment, whose episodes are truncated at `limit`."""
    if isinstance(env, sys.modules["pettingzoo"].ParallelEnv):
        return _Parallel(env, limit, takes_turns=False)
    acts_at_once = getattr(env, "metadata", {}).get("is_parallelizable", False)
    return _Cycle(env, limit, takes_turns=not acts_at_once)


def _dicts(function: str, result: Any, names: str) -> tuple[Mapping[Agent, Any], ...]:
    """The result of a `ParallelEnv`'s `function`, once it is known to have a dict for each name."""
    is_whole = isinstance(result, tuple | list) and len(result) == names.count(",") + 1
    if not (is_whole and all(isinstance(one, Mapping) for one in result)):
        raise InputError(f"{function} must return {names}, each as a dict by agent.")
    return tuple(result)
