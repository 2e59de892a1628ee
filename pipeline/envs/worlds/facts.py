"""Finds out from random play whether a world's agents are opponents, and how long they act.

Opponents' returns cancel out, so their mean would say nothing about a policy.
"""

import time
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from replayflow.pipeline.envs.worlds.lineup import Lineup
from replayflow.pipeline.envs.worlds.others import RandomOthers
from replayflow.pipeline.envs.worlds.seating import Worlds
from replayflow.pipeline.envs.worlds.world import TimeStep, World

_EPISODES, _EPISODE_STEPS, _SECONDS = 15, 3000, 1

Rivalry = Literal["opponents", "likely opponents", "likely a team", "separate", "one team"]
"""What the agents' returns show. `separate` ones differ without cancelling out, and those of `one
team` are the same."""


class AgentFacts(BaseModel):
    """What a try of a PettingZoo environment has shown about its agents."""

    names: list[str]
    learners: list[str]
    are_alike: bool
    """Whether all of them have the same spaces."""
    takes_turns: bool
    rivalry: Rivalry
    is_game: bool
    """Whether a policy is to take one side at a time, by `env.game` or else by `rivalry`."""
    is_guess: bool
    """Whether `is_game` rests on a `rivalry` that is only likely."""
    episode_steps: float | None
    """The mean number of one agent's steps in an episode, or None if some episode did not end."""
    are_timed: bool
    """Whether every episode ended by truncation alone, so that skill will not make it longer."""

    @property
    def doubts(self) -> list[str]:
        """A note on what was guessed, for the user to confirm."""
        note = (
            f"{', '.join(self.names)} are taken for {'opponents' if self.is_game else 'a team'}, "
            "though their rewards in random play do not show that for sure. If they are a team, "
            "set env.game=false. If they are opponents, set env.game=true."
        )
        return [note] if self.is_guess else []


class _Played(NamedTuple):
    """One episode of random actions."""

    returns: list[float]
    steps_each: float | None
    has_terminations: bool


def agent_facts(worlds: Worlds) -> AgentFacts:
    """Describes the agents of `worlds`. It plays in the first, which then needs a reset."""
    lineup, game = worlds.lineup, worlds.lineup.settings.game
    count, are_alike = len(lineup.agents), len(lineup.groups(lineup.agents)) == 1
    episodes = _play_at_random(worlds.envs[0].env, lineup)
    steps = [one.steps_each for one in episodes if one.steps_each is not None]
    is_duel = lineup.roster.takes_turns and count == 2
    rivalry = judge(np.array([one.returns for one in episodes]), is_duel)
    # Several agents that are chosen to learn among more are a team, whatever the rest earn.
    is_open = game is None and are_alike and count > 1 and len(lineup.learners) in (1, count)
    return AgentFacts(
        names=list(map(str, lineup.agents)),
        learners=list(map(str, lineup.learners)),
        are_alike=are_alike,
        takes_turns=lineup.roster.takes_turns,
        rivalry=rivalry,
        is_game=rivalry in ("opponents", "likely opponents") if is_open else bool(game),
        is_guess=is_open and rivalry in ("likely opponents", "likely a team"),
        episode_steps=fmean(steps) if len(steps) == len(episodes) else None,
        are_timed=not any(one.has_terminations for one in episodes),
    )


def judge(returns: NDArray[np.float64], is_duel: bool) -> Rivalry:
    """Whether agents with these returns, as (episodes, agents), are opponents.

    They are if the returns always sum to 0. Two that take turns likely are too, unless in most
    episodes both gain or both lose, since a game may pay 1 and 0, or charge a little for each move.
    """
    scored = returns[returns.any(axis=1)]
    if not len(scored):
        return "likely opponents" if is_duel else "likely a team"
    rounding = 1e-6 * np.abs(scored).sum(axis=1)
    if (np.abs(scored.sum(axis=1)) <= rounding).all():
        return "opponents"
    if (np.ptp(scored, axis=1) <= rounding).all():
        return "one team"
    if not is_duel:
        return "separate"
    return "likely a team" if np.mean(scored.prod(axis=1) > 0) > 0.5 else "likely opponents"


def _play_at_random(world: World, lineup: Lineup) -> list[_Played]:
    """Plays some episodes. Only the first is cut off when time runs out, between two moves."""
    players, episodes = RandomOthers(lineup), list[_Played]()
    players.begin(0, np.random.default_rng(0))
    deadline = time.monotonic() + _SECONDS
    while len(episodes) < _EPISODES and not (episodes and time.monotonic() > deadline):
        seen, shown = list[TimeStep](), world.reset(seed=len(episodes))
        while not (is_over := not shown or shown[-1].has_ended):
            clock, is_late = shown[-1].clock, not episodes and time.monotonic() > deadline
            if seen and clock > seen[-1].clock and (clock > _EPISODE_STEPS or is_late):
                break
            seen += (one._replace(obs=None) for one in shown)
            shown = world.step(players.act(0, shown[-1]))
        episodes.append(_summary(seen + shown if is_over else seen, lineup, is_over))
    return episodes


def _summary(seen: list[TimeStep], lineup: Lineup, is_over: bool) -> _Played:
    returns = dict.fromkeys(lineup.agents, 0.0)
    for one in seen:
        returns[one.agent] += one.reward
    actors = [one.agent for one in seen if not one.has_ended]
    steps_each = len(actors) / max(len(set(actors)), 1) if is_over else None
    return _Played(list(returns.values()), steps_each, any(one.terminated for one in seen))
