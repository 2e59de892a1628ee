"""Decides what a new run inherits from its parent, the run that it starts `--from`.

The aim is that the new run goes on learning as its parent would have. Each setting declares in its
`Life` whether it is inherited, so this module holds only the exceptions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from replayflow.pipeline.agents.kinds import BUILT_IN
from replayflow.pipeline.config import (
    Life,
    ResolvedConfig,
    Schedule,
    Source,
    changed,
    settings_with,
)
from replayflow.pipeline.config.settings import IMITATION
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.situation import ARGUMENT, Parent, Situation, Values
from replayflow.pipeline.replay.priorities import annealed_beta
from replayflow.pipeline.rows.kinds import HindsightRows

_LR_AFTER_SETTLING = 3e-4
"""The rate at which a run begins whose parent has settled at the end of its schedule. It is high
enough to learn at, and too low to upset the parent's policy."""


def as_parent(config: ResolvedConfig, source: Source, env_steps: int, learner_steps: int) -> Parent:
    """A run that has done `env_steps` and `learner_steps`, as the parent of a new one.

    The new run counts its steps from 0, so each schedule is cut to the part that is left.
    """

    def rest(value: Any, clock: int) -> Any:
        return value.after(clock, source.limit(config)) if isinstance(value, Schedule) else value

    replay = config.replay
    values = {
        "collect.exploration": rest(config.collect.exploration, env_steps),
        "replay.beta": annealed_beta(replay.beta, replay.anneal_step, learner_steps),
        "replay.anneal_step": max(replay.anneal_step - learner_steps, 0),
    }
    if replay.demo_share:
        values["agent.imitation"] = rest(config.agent.imitation, env_steps)
    clock = source.clock(env_steps, learner_steps)
    config = changed(config, values | _entropy_so_far(config, clock, source.limit(config)))
    # A learning rate may have come down to 0, which validation would refuse. `inherited` explains
    # that case, unless the new run is given a rate of its own.
    rate = rest(config.learn.lr, clock)
    if isinstance(rate, Schedule) and rate.steps == "run":
        least = min(_LR_AFTER_SETTLING, config.learn.largest_lr)
        rate = rate.model_copy(update={"start": max(rate.start, least)})
    learn = config.learn.model_copy(update={"lr": rate})
    return Parent(config.model_copy(update={"learn": learn}), source)


def _entropy_so_far(config: ResolvedConfig, clock: int, limit: int | None) -> dict[str, float]:
    """SAC's target entropy as far as it has fallen by `clock`, and the fall that is left."""
    arguments: dict[str, Any] = config.agent.kwargs
    rate, first = config.learn.lr, arguments.get("target_entropy")
    if config.agent.kind != "sac" or first is None or not isinstance(rate, Schedule):
        return {}
    fall = arguments["entropy_fall"]
    left = fall * rate.at(clock, limit) / config.learn.largest_lr
    return {ARGUMENT + "target_entropy": first - fall + left, ARGUMENT + "entropy_fall": left}


def inherited(s: Situation) -> Values:
    """The parent's values that a new run takes, unless the user gives it others."""
    if (parent := s.parent) is None:
        return {}
    lives = Life.WEIGHTS | Life.ROWS | Life.INHERITED
    if s.is_open("preset") or s.config.preset == parent.config.preset:
        lives |= Life.TUNED
    values = {
        key: parent.config.get(key)
        for key in settings_with(lives)
        if key not in CONDITIONS or CONDITIONS[key].holds(s, parent)
    }
    values.pop("agent.kwargs", None)  # `_arguments` passes them on one by one.
    if values.get("learn.lr") == 0 and s.is_open("learn.lr"):
        raise InputError(
            f"The schedule in learn.lr of {s.config.from_run!r} has come down to 0, so a run that "
            "went on with it would learn nothing. Give a learn.lr."
        )
    weight = values.get("agent.imitation")
    if s.goes_online and isinstance(weight, float):
        # Offline, the weight of imitation is constant. Online it has to decay, or it would hold the
        # policy to the recorded data for good.
        values["agent.imitation"] = IMITATION.model_copy(update={"start": weight})
    return values | _arguments(s, parent, lives)


def _arguments(s: Situation, parent: Parent, lives: Life) -> dict[str, Any]:
    """The arguments that a new run inherits, if it has the same built-in agent as its parent.

    An argument that declares no life of its own counts as `Life.TUNED`.
    """
    if not _has_the_same_agent(s, parent):
        return {}
    agent = parent.config.agent
    fields = BUILT_IN[agent.kind].arguments.model_fields
    return {
        ARGUMENT + name: value
        for name, value in agent.kwargs.items()
        if (Life.of(fields[name]) or Life.TUNED) & lives
    }


def _has_the_same_agent(s: Situation, parent: Parent) -> bool:
    """Whether the parent's agent is built in, and the new run asks for no other."""
    agent = parent.config.agent
    return agent.is_built_in and s.config.agent.kind in (None, agent.kind)


def _fits_the_collectors(s: Situation, parent: Parent) -> bool:
    """Whether the parent's exploration is no list, or has one value for each new collector."""
    values = parent.config.collect.exploration
    return not isinstance(values, tuple) or len(values) == max(s.config.collect.collectors, 1)


def _can_both_relabel(s: Situation, parent: Parent) -> bool:
    """Whether the new run can relabel goals, and its parent's `replay.hindsight` was a choice.

    A parent with an `ExternalEnv` and no hindsight may just have had no goal functions.
    """
    had_no_choice = parent.config.env.external and not parent.config.replay.hindsight
    return not (had_no_choice or HindsightRows.obstacle(s.config, s.facts.env))


def _has_room_to_start(s: Situation, parent: Parent) -> bool:
    """Whether the parent's capacity holds the rows that the new run collects before it learns."""
    # With memory, the capacity counts sequences, while `learn.start_rows` counts steps.
    theirs = parent.config
    return bool(theirs.agent.memory) or theirs.replay.capacity >= s.config.learn.start_rows


def _has_its_demonstrations(s: Situation, parent: Parent) -> bool:
    """Whether the new run copies rows that its parent kept as demonstrations."""
    return s.config.copies_rows and parent.config.replay.demo_share > 0


def _goes_on_imitating(s: Situation, parent: Parent) -> bool:
    """Whether the run collects beside demonstrations that all come from its parent."""
    inherits_share = s.is_open("replay.demo_share") and _has_its_demonstrations(s, parent)
    has_demonstrations = inherits_share or s.config.replay.demo_share > 0
    return has_demonstrations and s.source.collects and not s.config.preload


class Condition(NamedTuple):
    """A test that must hold for a setting to be inherited, with its wording for the docs."""

    holds: Callable[[Situation, Parent], bool]
    words: str
    """The same condition, as the reference of the settings states it after "only if"."""


CONDITIONS = {
    # The user's own code is loaded only where the user names it.
    "agent.kind": Condition(
        lambda s, parent: parent.config.agent.is_built_in, "the parent's agent is built in"
    ),
    "agent.kwargs": Condition(_has_the_same_agent, "both runs have the same built-in agent"),
    "agent.imitation": Condition(
        _goes_on_imitating,
        "the new run collects rows beside demonstrations that all come from the parent",
    ),
    "collect.exploration": Condition(
        _fits_the_collectors, "it is not a list, or lists a value for each new collector"
    ),
    # An offline run's capacity and priorities suited its data, and say nothing about new rows.
    "replay.capacity": Condition(
        lambda s, parent: parent.source.collects and _has_room_to_start(s, parent),
        "the parent collected rows, and had room for the new `learn.start_rows`",
    ),
    "replay.priority": Condition(
        lambda s, parent: not s.goes_online,
        "the parent collected rows, or the new run collects none either",
    ),
    "replay.demo_share": Condition(
        _has_its_demonstrations, "the new run copies the parent's demonstrations"
    ),
    "replay.hindsight": Condition(_can_both_relabel, "the new run's goals can be relabelled"),
}
"""The settings that are inherited only under a condition, by dotted key."""
