"""What the defaults of a new run may depend on, and the form of a rule that gives some."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from replayflow.pipeline.config import Config, ResolvedConfig, Source
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.spaces.spaces import Spaces

Values = Mapping[str, Any]
"""Settings by dotted key. A built-in agent's argument is `agent.kwargs.NAME`."""


class Supply(NamedTuple):
    """Data that a new run begins with: a preloaded file, or a table of its parent's."""

    size: int
    """Its finished rows, or its steps if it has `episodes`."""
    episodes: int | None = None
    is_copy: bool = False
    """Whether it is the parent's table, in which a priority of 0 marks a retired row."""
    can_demonstrate: bool = True
    """False for rows that the parent collected itself."""

    def most_rows(self, config: Config) -> int:
        """A close upper bound on the rows that it gives."""
        if self.episodes is None:
            return self.size
        return row_kind(config).most_rows(self.size, self.episodes)

    def is_kept(self, config: Config) -> bool:
        """Whether its rows become demonstrations, which are never evicted."""
        return self.can_demonstrate and config.replay.demo_share > 0


class Facts(NamedTuple):
    """What has been found out for a new run. All but `env` is known only once Redis is open."""

    env: EnvFacts
    supplies: tuple[Supply, ...] = ()
    room_bytes: float | None = None
    """The share of Redis's memory that is this run's. None if Redis has no limit."""


class Parent(NamedTuple):
    """The run that `--from` names."""

    config: ResolvedConfig
    """Its settings as they stand now: each schedule is what is left of it."""
    source: Source


class Rank(IntEnum):
    """How firmly a value holds. A rule replaces only values of its own rank or a lower one."""

    DEFAULT = 0
    INHERITED = 1
    FITTED = 2
    """It makes a default or an inherited value fit the data or the machine."""
    GIVEN = 3
    FORCED = 4
    """The environment allows no other value."""


@dataclass(frozen=True)
class Situation:
    """What a rule sees."""

    config: Config
    """The given settings, with the values of the rules before this one."""
    ranks: Mapping[str, Rank]
    """For each setting that has been given a value so far."""
    facts: Facts
    parent: Parent | None

    @property
    def spaces(self) -> Spaces:
        return self.facts.env.spaces

    @property
    def source(self) -> Source:
        return Source.of(self.config)

    @property
    def goes_online(self) -> bool:
        """Whether the run collects rows, and its parent learned offline."""
        return self.parent is not None and not self.parent.source.collects and self.source.collects

    def is_open(self, key: str) -> bool:
        """Whether a setting is neither given nor inherited."""
        return self.ranks.get(key, Rank.DEFAULT) is Rank.DEFAULT


@dataclass(frozen=True)
class Rule:
    """One row of the table of defaults."""

    reason: str
    """Where its values come from, as `config --explain` says it."""
    values: Values | Callable[[Situation], Values]
    when: Callable[[Situation], object] = lambda _: True
    thrifty: Values | None = None
    """Laid over `values` under that preset. A rule that has these belongs to the presets."""
    rank: Rank = Rank.DEFAULT

    def values_in(self, situation: Situation) -> Values:
        """The values that it gives, which are none where it does not apply."""
        if not self.when(situation):
            return {}
        values = self.values(situation) if callable(self.values) else self.values
        return (
            {**values, **(self.thrifty or {})} if situation.config.preset == "thrifty" else values
        )
