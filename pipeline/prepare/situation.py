"""What the defaults of a new run may depend on, and the form of a rule that gives defaults.

`defaults.py` lists the rules, and `resolve.py` applies them. A rule is shown a `Situation`, and
nothing else.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from replayflow.pipeline.config import Config, ResolvedConfig, Source
from replayflow.pipeline.envs.check.checks import EnvFacts
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.spaces.spaces import Spaces

Values = Mapping[str, Any]
"""Values of settings, by dotted key."""

ARGUMENT = "agent.kwargs."
"""The prefix that makes the name of one of the agent's arguments a dotted key of its own."""


class Supply(NamedTuple):
    """The size and kind of some data that a new run begins with.

    The data is either recorded (`--preload`) or a copy of one of the parent's tables (`--from`).
    """

    size: int
    """The number of steps if the data has `episodes`, and otherwise the number of finished rows."""
    episodes: int | None = None
    """The number of episodes, or None if the data is finished rows that mark none."""
    is_copy: bool = False
    """Whether it is the parent's table, in which a priority of 0 marks a retired row."""
    can_demonstrate: bool = True
    """Whether its rows may become demonstrations. Those that the parent collected may not."""

    def most_rows(self, config: Config) -> int:
        """A close upper bound on the rows that the data gives a run with these settings."""
        if self.episodes is None:
            return self.size
        return row_kind(config).most_rows(self.size, self.episodes)

    def is_kept(self, config: Config) -> bool:
        """Whether its rows become demonstrations, which are never evicted."""
        return self.can_demonstrate and config.replay.demo_share > 0


class Facts(NamedTuple):
    """What has been found out about a new run's environment, first rows, Redis and machine.

    `plan` knows only `env`. Once Redis is open, the settings are resolved again with all the facts.
    """

    env: EnvFacts
    supplies: tuple[Supply, ...] = ()
    room_bytes: float | None = None
    """The part of Redis's memory that this run may use, or None if no limit is known."""
    cores: int = 1
    """The part of this machine's cores that this run may keep busy."""
    is_local: bool = False
    """Whether its roles take turns in one process."""


class Parent(NamedTuple):
    """The run that `--from` names, as far as a new run may inherit from it."""

    config: ResolvedConfig
    """Its settings as they stand now, in which each schedule is cut to the part that is left."""
    source: Source


class Rank(IntEnum):
    """How firmly a value holds. A rule replaces only values of its own rank or a lower one."""

    DEFAULT = 0
    """The value is the setting's plain default, or one that an ordinary rule gave."""
    INHERITED = 1
    """The value is the parent run's."""
    FITTED = 2
    """The value replaces a default or an inherited one, to fit the run's data or its machine."""
    GIVEN = 3
    """The user gave the value."""
    FORCED = 4
    """The environment allows no other value."""


@dataclass(frozen=True)
class Situation:
    """Everything that a rule may look at: the settings so far, the facts and the parent run."""

    config: Config
    """The given settings, with the values of the earlier rules. Ask `is_open`, and not this
    object's `gives`, whether the user left a setting open."""
    ranks: Mapping[str, Rank]
    """The rank of each setting that the user or an earlier rule has given a value."""
    facts: Facts
    parent: Parent | None

    @property
    def spaces(self) -> Spaces:
        return self.facts.env.spaces

    @property
    def source(self) -> Source:
        """Where the run's rows come from. It is final after the table's first three rules."""
        return Source.of(self.config)

    @property
    def goes_online(self) -> bool:
        """Whether the run collects rows, and its parent learned offline."""
        return self.parent is not None and not self.parent.source.collects and self.source.collects

    @property
    def learns_from_a_controller(self) -> bool:
        """Whether its rows come from a controller that the policy has to stay near.

        That holds offline, and where actors go on from an offline policy or from the user's rule.
        """
        if self.source is not Source.ACTORS:
            return not self.source.collects
        start = self.parent.config.agent.offline if self.parent else self.config.eval.baseline
        return bool(start) and self.config.collect.gate

    @property
    def length(self) -> int:
        """The steps that the run will take, or offline its updates. It is 0 if that is unknown."""
        config = self.config
        others = (config.target_return, config.max_time, config.learner_steps)
        may_end_sooner = self.source.collects and others != (None, None, None)
        return 0 if may_end_sooner else self.source.limit(config) or 0

    @property
    def is_sac(self) -> bool:
        """Whether the agent is SAC, on actions that it can take."""
        return self.config.agent.kind == "sac" and not self.spaces.actions.discrete

    @property
    def is_directed(self) -> bool:
        """Whether the user decides how the run explores, by a setting or by their own actors."""
        has_value = self.config.collect.exploration is not None
        return (has_value and self.is_given("collect.exploration")) or self.config.env.external

    @property
    def suits_excursions(self) -> bool:
        """Whether SAC explores by itself, with returns too short to hold an excursion's cost."""
        explores = self.source.collects and not (self.is_directed or self.facts.env.agents)
        return self.is_sac and explores and self.config.agent.n_step == 1

    def is_given(self, key: str) -> bool:
        """Whether the user gave the setting to this run itself."""
        return self.ranks.get(key) is Rank.GIVEN

    def is_open(self, key: str) -> bool:
        """Whether a setting still has a default: it is not given, inherited, fitted or forced."""
        return self.ranks.get(key, Rank.DEFAULT) is Rank.DEFAULT


@dataclass(frozen=True)
class Rule:
    """One row of the table of defaults: some values, and the runs that get them."""

    reason: str
    """What the values follow from, in the words that `config --explain` prints."""
    values: Values | Callable[[Situation], Values]
    when: Callable[[Situation], object] = lambda _: True
    """The rule applies to a run for which this returns something true."""
    rank: Rank = Rank.DEFAULT

    def values_in(self, situation: Situation) -> Values:
        """The values that the rule gives a run to which it applies."""
        return self.values(situation) if callable(self.values) else self.values

    def origin(self, situation: Situation) -> str:
        """What `config --explain` prints beside each of those values."""
        return self.reason


@dataclass(frozen=True)
class PresetRule(Rule):
    """A rule that belongs to the presets. Its `values` are those of the preset `fast`."""

    thrifty: Values = field(default_factory=dict)
    """What the preset `thrifty` changes in those values."""

    def values_in(self, situation: Situation) -> Values:
        """The values of the run's preset. Only a built-in agent is given any arguments."""
        config = situation.config
        changes = self.thrifty if config.preset == "thrifty" else {}
        return {
            key: value
            for key, value in {**super().values_in(situation), **changes}.items()
            if config.agent.is_built_in or not key.startswith(ARGUMENT)
        }

    def origin(self, situation: Situation) -> str:
        return f"the preset {situation.config.preset}, for {self.reason}"
