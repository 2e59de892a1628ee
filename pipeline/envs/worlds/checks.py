"""Holds the settings for several agents to the environment that they are given for."""

from replayflow.pipeline.config import Config
from replayflow.pipeline.config.settings import SELF
from replayflow.pipeline.envs.worlds.facts import AgentFacts
from replayflow.pipeline.errors import InputError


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
