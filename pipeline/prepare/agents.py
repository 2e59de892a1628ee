"""The defaults and the checks of the settings that apply to an environment with several agents."""

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.settings import SELF
from replayflow.pipeline.envs.worlds.facts import AgentFacts
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.situation import Rule, Situation, Values

_POOL_SIZE, _USUAL_STEPS, _LEAST_STEPS_APART = 40, 1_000_000, 1000


def _is_a_game(s: Situation) -> Values:
    """Takes the agents for opponents if their rewards, or the settings for two, say that."""
    agents, config = s.facts.env.agents, s.config
    assert agents is not None
    plays_itself = config.env.others == SELF and agents.learners == agents.names
    names_an_opponent = len(agents.names) == 2 and (plays_itself or bool(config.eval.opponent))
    return {"env.game": agents.rivalry != "no" or names_an_opponent}


def _pool(s: Situation) -> Values:
    """Spreads the snapshots that make up the pool over the run."""
    steps = s.config.steps or _USUAL_STEPS
    return {"learn.snapshot_every": max(steps // _POOL_SIZE, _LEAST_STEPS_APART)}


AGENT_RULES = (
    Rule("the agents' rewards", _is_a_game, when=lambda s: s.facts.env.agents),
    Rule(
        "a game",
        {"env.others": SELF, "eval.opponent": "random"},
        when=lambda s: s.facts.env.agents and s.config.env.game,
    ),
    Rule("self-play", {"eval.opponent": "random"}, when=lambda s: s.config.env.others == SELF),
    Rule("self-play", _pool, when=lambda s: s.config.env.others == SELF and s.source.collects),
)
"""The rules that decide who plays the agents that do not learn."""


def check_agents(config: Config, agents: AgentFacts | None) -> None:
    """Refuses settings that leave an agent without a policy, or a policy without an agent."""
    env, opponent = config.env, config.eval.opponent
    if agents is None:
        for key in filter(config.get, ("env.agents", "env.game", "env.others", "eval.opponent")):
            raise InputError(f"{key} applies only to a PettingZoo environment.")
        return
    rest = [name for name in agents.names if name not in agents.learners]
    if env.game and len(agents.names) < 2:
        raise InputError("env.game needs an opponent, and the environment has one agent.")
    if (rest or env.game) and env.others is None:
        raise InputError(
            f"Nobody plays {', '.join(rest) or 'the other side'}. Give a policy as env.others, "
            "such as `random` or file.py:rule."
        )
    for key in () if rest or env.game else filter(config.get, ("env.others", "eval.opponent")):
        raise InputError(
            f"{key} has nobody to play, since all agents learn as a team. Choose those that learn "
            "with env.agents, or set env.game=true if they are opponents."
        )
    if env.others == SELF and not agents.are_alike:
        raise InputError(
            f"The run's own weights cannot play {', '.join(rest)}, whose spaces differ. Give "
            "another policy as env.others, such as `random` or file.py:rule."
        )
    if (opponent or env.others) == SELF:
        raise InputError(
            "A policy's return against itself says nothing, so give another as eval.opponent: "
            "`random`, file.py:rule, an export or a run."
        )
    if env.others == SELF and config.collect.collectors and not config.learn.snapshot_every:
        raise InputError("env.others=self draws from snapshots, so it needs learn.snapshot_every.")
