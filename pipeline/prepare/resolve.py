"""Gives every setting of a new run its value, and notes where each came from."""

from typing import NamedTuple

from replayflow.pipeline.agents.kinds import agent_kind
from replayflow.pipeline.config import LIVES, Config, ResolvedConfig, changed
from replayflow.pipeline.config.layering import validated
from replayflow.pipeline.config.settings import AnyConfig
from replayflow.pipeline.prepare.defaults import TABLE
from replayflow.pipeline.prepare.situation import ARGUMENT, Facts, Parent, Rank, Situation, Values


class Resolution(NamedTuple):
    """The settings of a new run, and their origins."""

    config: ResolvedConfig
    origins: dict[str, str]
    """The reason for each value, by dotted key. A setting that has its plain default is absent."""


def resolve(given: Config, facts: Facts, parent: Parent | None = None) -> Resolution:
    """Gives each setting that the user left open its inherited value, or else its default.

    It applies the rules of `TABLE` in order. A rule's value is taken unless the setting already has
    one of a higher rank. The result is validated once, at the end.

    This is a pure function: it reads no file, no simulator and no Redis.
    """
    origins = given_origins(given)
    ranks = dict.fromkeys(origins, Rank.GIVEN)
    draft, chosen = given, dict[str, object]()
    for rule in TABLE:
        situation = Situation(draft, ranks, facts, parent)
        offered = rule.values_in(situation) if rule.when(situation) else {}
        taken = {k: v for k, v in offered.items() if ranks.get(k, Rank.DEFAULT) <= rule.rank}
        origins |= dict.fromkeys(taken, rule.origin(situation))
        ranks |= dict.fromkeys(taken, rule.rank)
        chosen |= taken
        draft = _with_values(draft, taken)
    resolved = validated(ResolvedConfig, changed(given, chosen))
    if resolved.agent.is_built_in:
        # A run stores all its agent's arguments, so that a later release's defaults change none.
        arguments = agent_kind(resolved).read_arguments(resolved.agent.kwargs)
        resolved = _with_values(resolved, {"agent.kwargs": arguments})
    return Resolution(resolved, origins)


def given_origins(given: Config) -> dict[str, str]:
    """The origin "given" for each setting, and each argument of the agent, that the user gave."""
    agent = given.agent
    # An agent that is left open will be a built-in one, whose arguments ignore letter case.
    names = map(str.lower, agent.kwargs) if agent.kind is None else agent.kwargs
    keys = [*filter(given.gives, LIVES), *(ARGUMENT + name for name in names)]
    return dict.fromkeys(keys, "given")


def _with_values(config: AnyConfig, values: Values) -> AnyConfig:
    """A copy of `config` with `values`, which is not validated.

    Settings need to agree with each other only once all of them are resolved. The agent's single
    arguments are left out of the copy, since no rule reads them.
    """
    for key, value in values.items():
        section, _, name = key.partition(".")
        if not name:
            config = config.model_copy(update={key: value})
        elif not key.startswith(ARGUMENT):
            inner = getattr(config, section).model_copy(update={name: value})
            config = config.model_copy(update={section: inner})
    return config
