"""The rules of the table of defaults that decide who plays the agents that do not learn."""

from replayflow.pipeline.config.settings import SELF
from replayflow.pipeline.prepare.situation import Rule, Situation, Values

_POOL_SIZE, _USUAL_STEPS, _LEAST_STEPS_APART = 40, 1_000_000, 1000


def _is_a_game(s: Situation) -> Values:
    """Takes the agents for opponents if their rewards, or the settings for two, say that."""
    agents, config = s.facts.env.agents, s.config
    assert agents is not None
    plays_itself = config.env.others == SELF and agents.learners == agents.names
    names_an_opponent = len(agents.names) == 2 and (plays_itself or bool(config.eval.opponent))
    return {"env.game": agents.is_game or (names_an_opponent and agents.rivalry != "one team")}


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
