"""Settles the environment in which a stored run is scored on demand."""

from collections.abc import Iterable, Mapping
from typing import Any

from replayflow.pipeline.config import LIVES, Config, Life, changed, settings_with
from replayflow.pipeline.config.evaluation import with_room_for_episodes
from replayflow.pipeline.config.layering import same
from replayflow.pipeline.config.references import map_references
from replayflow.pipeline.envs.check.checks import check_for_evaluation
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.usercode.policy_names import anchored_policy

Changes = Mapping[str, Any] | Iterable[str]

_FREE_IN_EVALUATION = (
    *(key for key in settings_with(Life.FREE | Life.TASK) if key.startswith("env.")),
    *("env.max_set_size", "eval.max_episode_steps", "eval.limits", "eval.opponent"),
)
"""The settings that an evaluation may change, since the weights do not depend on them."""
_OF_ONE_ENVIRONMENT = ("id", "kwargs", "wrappers", "max_episode_steps", "agents")


def record_to_score(record: Record, changes: Changes, episodes: int, env: Any = None) -> Record:
    """Returns `record` with the environment of its evaluations, and `changes` laid over that.

    An `env` takes the place of that environment, with its arguments, wrappers and time limit. An
    environment other than the run's own is checked, as `train` would check it.
    """
    before = record.for_evaluation().config
    other = {"env.id": env, "env.kwargs": None, "env.wrappers": (), "env.max_episode_steps": None}
    after = with_room_for_episodes(changed(changed(before, other if env else {}), changes), before)
    for key in LIVES:
        if key not in _FREE_IN_EVALUATION and not same(before.get(key), after.get(key)):
            raise InputError(
                f"An evaluation cannot change {key}. It may set: {', '.join(_FREE_IN_EVALUATION)}."
            )
    if not record.has_simulator and after.env.id == record.config.env.id:
        raise InputError(
            f"The run {record.name!r} has an ExternalEnv, which only an Actor can step. "
            "Name a simulator to score it in, with --set env.id=ENV."
        )
    before, after = (changed(one, map_references(one, anchored_policy)) for one in (before, after))
    slots = after.env.max_set_size
    spaces = record.spaces.with_set_size(slots) if slots else record.spaces
    scored = record.for_evaluation().model_copy(update={"config": after, "spaces": spaces})
    if after.env.check and (after.env != before.env or after.eval.opponent):
        record.find_users_code()
        check_for_evaluation(after, scored.recipe, episodes)
    return scored


def other_conditions(one: Config, other: Config) -> list[str]:
    """The names of the settings by which the environments of two evaluations differ."""
    keys = [f"env.{name}" for name in _OF_ONE_ENVIRONMENT]
    differing = [key for key in keys if not same(one.get(key), other.get(key))]
    return differing + ["opponent"] * (one.env.others != other.env.others)
