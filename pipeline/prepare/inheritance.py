"""What a run takes from the one that it starts `--from`, so that it goes on as that one would have.

Each setting declares whether it is inherited. This module holds only the exceptions.
"""

from collections.abc import Callable
from typing import Any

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
from replayflow.pipeline.prepare.situation import Parent, Situation, Values
from replayflow.pipeline.replay.priorities import annealed_beta
from replayflow.pipeline.rows.kinds import HindsightRows


def as_parent(config: ResolvedConfig, source: Source, env_steps: int, learner_steps: int) -> Parent:
    """A run that has come so far, with the rest of each schedule, since its child counts from 0."""

    def rest(value: Any, clock: int) -> Any:
        return value.after(clock) if isinstance(value, Schedule) else value

    replay = config.replay
    values = {
        "collect.exploration": rest(config.collect.exploration, env_steps),
        "replay.beta": annealed_beta(replay.beta, replay.anneal_step, learner_steps),
        "replay.anneal_step": max(replay.anneal_step - learner_steps, 0),
    }
    if replay.demo_share:
        values["agent.imitation"] = rest(config.agent.imitation, env_steps)
    config = changed(config, values)
    # A schedule may have come down to 0, which no setting could give, so this is not validated.
    rate = rest(config.learn.lr, source.clock(env_steps, learner_steps))
    learn = config.learn.model_copy(update={"lr": rate})
    return Parent(config.model_copy(update={"learn": learn}), source)


def inherited(s: Situation) -> Values:
    """The parent's values that a new run takes, where it is not given others."""
    if (parent := s.parent) is None:
        return {}
    lives = Life.WEIGHTS | Life.ROWS | Life.INHERITED
    if s.is_open("preset") or s.config.preset == parent.config.preset:
        lives |= Life.TUNED
    values = {
        key: parent.config.get(key)
        for key in settings_with(lives)
        if key not in _CONDITIONS or _CONDITIONS[key](s, parent)
    }
    values.pop("agent.kwargs", None)  # They are inherited one by one.
    if values.get("learn.lr") == 0 and s.is_open("learn.lr"):
        raise InputError(
            f"The schedule in learn.lr of {s.config.from_run!r} has come down to 0, so a run that "
            "went on with it would learn nothing. Give a learn.lr."
        )
    weight = values.get("agent.imitation")
    if s.goes_online and isinstance(weight, float):
        # Offline, any weight is constant. Kept so, it would hold the policy to the data for good.
        values["agent.imitation"] = IMITATION.model_copy(update={"start": weight})
    return values | _arguments(s, parent, lives)


def _arguments(s: Situation, parent: Parent, lives: Life) -> dict[str, Any]:
    """The arguments of a built-in agent that the run goes on with. They are `TUNED` by default."""
    agent = parent.config.agent
    if not agent.is_built_in or s.config.agent.kind not in (None, agent.kind):
        return {}
    fields = BUILT_IN[agent.kind].arguments.model_fields
    return {
        f"agent.kwargs.{name}": value
        for name, value in agent.kwargs.items()
        if (Life.of(fields[name]) or Life.TUNED) & lives
    }


def _fits_the_collectors(s: Situation, parent: Parent) -> bool:
    """Whether the parent's exploration is no list, or has one value for each new collector."""
    values = parent.config.collect.exploration
    return not isinstance(values, tuple) or len(values) == max(s.config.collect.collectors, 1)


def _can_both_relabel(s: Situation, parent: Parent) -> bool:
    """Whether the parent chose its hindsight freely, and the new environment allows any."""
    had_no_choice = parent.config.env.external and not parent.config.replay.hindsight
    return not (had_no_choice or HindsightRows.obstacle(s.config, s.facts.env))


def _has_its_demonstrations(s: Situation, parent: Parent) -> bool:
    return s.config.copies_rows and parent.config.replay.demo_share > 0


def _goes_on_imitating(s: Situation, parent: Parent) -> bool:
    """Whether the run collects beside demonstrations that all come from its parent."""
    inherits_share = s.is_open("replay.demo_share") and _has_its_demonstrations(s, parent)
    has_demonstrations = inherits_share or s.config.replay.demo_share > 0
    return has_demonstrations and s.source.collects and not s.config.preload


_CONDITIONS: dict[str, Callable[[Situation, Parent], bool]] = {
    # The user's own code is loaded only where the user names it.
    "agent.kind": lambda s, parent: parent.config.agent.is_built_in,
    "agent.imitation": _goes_on_imitating,
    "collect.exploration": _fits_the_collectors,
    # An offline run's capacity and priorities suited its data, and say nothing about new rows.
    "replay.capacity": lambda s, parent: (
        parent.source.collects and parent.config.replay.capacity >= s.config.learn.start_rows
    ),
    "replay.priority": lambda s, parent: not s.goes_online,
    "replay.demo_share": _has_its_demonstrations,
    "replay.hindsight": _can_both_relabel,
}
"""The settings that are inherited only under a condition."""
