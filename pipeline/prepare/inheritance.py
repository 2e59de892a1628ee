"""A run that starts from another goes on learning as that one did, whatever today's defaults."""

from operator import attrgetter
from typing import Any

from replayflow.pipeline.agents.arguments import ARGUMENTS
from replayflow.pipeline.config import Config, Schedule, changed
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.plan import settle
from replayflow.pipeline.roles.pace import step_clock
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.spaces.masks import INFO_MASK

_OF_WEIGHTS_AND_ROWS = (
    *("agent.gamma", "agent.n_step", "agent.hidden", "agent.clip_rewards", "agent.unit_free"),
    *("agent.filters", "agent.memory", "replay.sequence", "replay.burn_in", "env.normalize_obs"),
)
_OF_A_PRESET = (
    *("preset", "replay.alpha", "replay.beta", "replay.priority_is_weight"),
    *("learn.batch_size", "learn.lr", "learn.samples_per_insert"),
)


def as_it_stands(source: Run) -> Config:
    """With what is left of a schedule in `learn.lr`, whose start would undo fine work."""
    config, so_far = source.config, latest_event(source)
    if not isinstance(config.learn.lr, Schedule):
        return config
    left = config.learn.lr.after(step_clock(config, so_far.env_steps, so_far.learner_steps))
    return config.model_copy(update={"learn": config.learn.model_copy(update={"lr": left})})


def started_from(record: Record, source: Run) -> Record:
    """`record`, fresh from its plan, settled again as if the source's values had been given."""
    assert record.asked and record.findings
    source.record.warn_of_changed_files()
    values = _handed_down(record.asked, record.config, as_it_stands(source))
    if values.get("learn.lr") == 0:
        raise InputError(
            f"The schedule in learn.lr of {source.name!r} has come down to 0, so a run that went "
            "on with it would learn nothing. Give a learn.lr."
        )
    # The weights fit only the source's own view of which parts are images.
    spaces = source.record.spaces.without_info_mask()
    spaces = spaces.with_info_mask() if record.spaces.mask == INFO_MASK else spaces
    findings = record.findings.model_copy(update={"spaces": spaces})
    config = settle(changed(record.asked, values), record.recipe, findings, record.local)
    return record.model_copy(update={"spaces": spaces, "config": config})


def _handed_down(asked: Config, planned: Config, source: Config) -> dict[str, Any]:
    """Another preset that is asked for holds, as far as the stored weights and rows allow."""
    is_same_preset = not asked.gives("preset") or asked.preset == source.preset
    keys = [*_OF_WEIGHTS_AND_ROWS, *(_OF_A_PRESET if is_same_preset else ())]
    if not isinstance(source.collect.exploration, tuple):  # A list is for that run's collectors.
        keys.append("collect.exploration")
    # Else the new environment may have no compute_reward, or the old one may have had none.
    if planned.replay.hindsight and (source.replay.hindsight or not source.env.external):
        keys.append("replay.hindsight")
    if source.agent.memory:  # These count sequences.
        keys += ["learn.batch_size", "replay.capacity"]
    values = {key: attrgetter(key)(source) for key in keys if not asked.gives(key)}
    kind = str(source.agent.kind)
    if kind in ARGUMENTS and (asked.agent.kind or kind).lower() == kind:
        own = {name.lower() for name in asked.agent.kwargs}
        kwargs = {
            name: value
            for name, value in source.agent.kwargs.items()
            if name not in own and (is_same_preset or name == "dueling")
        }
        values |= {"agent.kind": kind, "agent.kwargs": kwargs}
    return values
