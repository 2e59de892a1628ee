"""A run that starts from another goes on learning as that one did, whatever today's defaults."""

from operator import attrgetter

from pipeline.agents.arguments import ARGUMENTS, read_arguments
from pipeline.config import Config, Schedule, changed

_OF_WEIGHTS_AND_ROWS = (
    *("agent.gamma", "agent.n_step", "agent.hidden", "agent.clip_rewards", "agent.unit_free"),
    *("agent.memory", "replay.sequence", "replay.burn_in", "env.normalize_obs"),
)
_OF_A_PRESET = (
    *("preset", "replay.alpha", "replay.beta", "replay.priority_is_weight"),
    *("learn.batch_size", "learn.lr", "learn.samples_per_insert"),
)


def inherited(planned: Config, asked: Config, source: Config) -> Config:
    """`planned`, with the values of `source` where `asked` left them to the defaults.

    A preset that is asked for holds, as far as the stored weights and rows allow.
    """
    keys = [*_OF_WEIGHTS_AND_ROWS, *(() if asked.gives("preset") else _OF_A_PRESET)]
    if not isinstance(source.collect.exploration, tuple):  # A list is for that run's collectors.
        keys.append("collect.exploration")
    if planned.replay.hindsight:  # Else the new environment may have no compute_reward.
        keys.append("replay.hindsight")
    if source.agent.memory:  # These count sequences.
        keys += ["learn.batch_size", "replay.capacity"]
    values = {key: attrgetter(key)(source) for key in keys if not asked.gives(key)}
    kind = str(source.agent.kind)
    if kind in ARGUMENTS and (asked.agent.kind or kind).lower() == kind:
        keeps_own = asked.gives("preset") and planned.agent.kind == kind
        kwargs = (planned if keeps_own else source).agent.kwargs | asked.agent.kwargs
        agent = {"kind": kind, "kwargs": read_arguments(kind, kwargs)}
        planned = planned.model_copy(update={"agent": planned.agent.model_copy(update=agent)})
    return changed(planned, values)


def further_on(config: Config, asked: Config, source: Config, steps: int) -> Config:
    """An inherited schedule goes on from the source's `steps`. Its start would undo fine work."""
    rate = config.learn.lr
    if asked.gives("learn.lr") or rate != source.learn.lr or not isinstance(rate, Schedule):
        return config
    return changed(config, {"learn.lr": rate.after(steps)})
