"""Gives every setting of a new run its value, and notes where each came from."""

from typing import NamedTuple

from replayflow.pipeline.agents.kinds import agent_kind
from replayflow.pipeline.config import LIVES, Config, ResolvedConfig, changed
from replayflow.pipeline.config.layering import validated
from replayflow.pipeline.config.settings import AnyConfig
from replayflow.pipeline.prepare.defaults import TABLE
from replayflow.pipeline.prepare.situation import Facts, Parent, Rank, Situation, Values

_ARGUMENT = "agent.kwargs."


class Resolution(NamedTuple):
    """The settings of a new run, and their origins."""

    config: ResolvedConfig
    origins: dict[str, str]
    """The reason for each value, by dotted key. A setting that has its plain default is absent."""


def resolve(given: Config, facts: Facts, parent: Parent | None = None) -> Resolution:
    """Lays the table of defaults under what was `given` and what is inherited from `parent`.

    It is a pure function: it reads no file, no simulator and no Redis.
    """
    origins = given_origins(given)
    ranks = dict.fromkeys(origins, Rank.GIVEN)
    config, values = given, dict[str, object]()
    for rule in TABLE:
        offered = rule.values_in(Situation(config, ranks, facts, parent))
        taken = {k: v for k, v in offered.items() if ranks.get(k, Rank.DEFAULT) <= rule.rank}
        preset = "" if rule.thrifty is None else f"the preset {config.preset}, for "
        ranks |= dict.fromkeys(taken, rule.rank)
        origins |= dict.fromkeys(taken, preset + rule.reason)
        config, values = _with_values(config, taken), values | taken
    resolved = validated(ResolvedConfig, changed(given, values))
    if resolved.agent.is_built_in:  # All its arguments are stored, so later defaults change none.
        arguments = agent_kind(resolved).read_arguments(resolved.agent.kwargs)
        resolved = _with_values(resolved, {"agent.kwargs": arguments})
    return Resolution(resolved, origins)


def given_origins(given: Config) -> dict[str, str]:
    """The origins of the settings, and of the agent's single arguments, that the user has given."""
    keys = [key for key in LIVES if given.gives(key)]
    return dict.fromkeys(
        [*keys, *(_ARGUMENT + name.lower() for name in given.agent.kwargs)], "given"
    )


def _with_values(config: AnyConfig, values: Values) -> AnyConfig:
    """`config` with `values`, unchecked, since settings need to agree only once all are resolved.

    No rule reads an agent's single arguments, so those are left out.
    """
    for key, value in values.items():
        section, _, name = key.partition(".")
        if not name:
            config = config.model_copy(update={key: value})
        elif not key.startswith(_ARGUMENT):
            inner = getattr(config, section).model_copy(update={name: value})
            config = config.model_copy(update={section: inner})
    return config
