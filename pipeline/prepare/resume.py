"""The steps of a resume, which takes a stored run over with changes that its data can follow.

`batches/kinds.py` puts them together for a single run, a group and a sweep.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from replayflow.pipeline.config import Life, ResolvedConfig, Source, changed
from replayflow.pipeline.config.evaluation import with_room_for_episodes
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.checks import require_same, require_same_model
from replayflow.pipeline.prepare.judging import check_judging
from replayflow.pipeline.prepare.plan import anchor_references, check_again
from replayflow.pipeline.prepare.sizes import check_checkpoint_fits
from replayflow.pipeline.prepare.task_changes import (
    announce_retirement,
    outdating_settings,
    reinstate_all,
    retire_all,
    revisions,
)
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.audit import mend
from replayflow.pipeline.replay.inserting import begin_term
from replayflow.pipeline.replay.layout import DemoLayout
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.runs import checkpoints, reports
from replayflow.pipeline.runs.gate import open_gate
from replayflow.pipeline.runs.lease import still_live, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event, settled_standing

_FIXED = Life.WEIGHTS | Life.ROWS | Life.REPLAY | Life.START


class ResumeRequest(NamedTuple):
    """What the user asks of a resume."""

    steps: int | None
    """A new total of environment steps."""
    changes: Mapping[str, Any] | Sequence[str]
    """Settings by dotted key, or as `KEY=VALUE` words."""
    fresh_replay: bool
    """Whether the rows are deleted first. Demonstrations are kept."""
    check: Callable[[ResolvedConfig], None]
    """The caller's own check of the new settings, which is made before anything is changed."""

    @property
    def has_changes(self) -> bool:
        return self.steps is not None or bool(self.changes) or self.fresh_replay


def require_resumable(run: Run) -> None:
    """Refuses a run that is live or was never ready. Otherwise makes its code importable here."""
    if not latest_event(run).ended:
        raise still_live(run)
    if not run.record.ready:
        raise InputError(
            f"{run.name!r} was interrupted before it had all its first rows, and has learned "
            f"nothing. Remove it with `replayflow delete {run.name}`, and train again."
        )
    run.record.find_users_code()


def take_over_as_asked(
    run: Run, singles: list[Run], request: ResumeRequest
) -> tuple[Run, list[ResolvedConfig]] | None:
    """Checks that `singles` can go on as asked, mends their replays, and takes `run` over.

    `singles` are the runs of the group `run`, or `run` alone. Returns `run` in its new term and
    the new settings of each single, which `reconfigured` stores. Returns None, and changes
    nothing, if they have all finished.
    """
    for single in singles:
        Table.open(single.store, single.name)  # Refuses a sweep's loser, whose rows are gone.
    configs = [_new_config(single, request.steps, request.changes) for single in singles]
    # A group whose runs were each resumed alone has still to say that it has finished.
    is_finished = latest_event(run).state == "finished"
    if not singles or (is_finished and not any(map(has_work_left, singles, configs))):
        if request.fresh_replay or configs != [single.config for single in singles]:
            raise InputError(
                f"{run.name!r} has finished, so the change would do nothing. Give --steps too."
            )
        return None
    if request.fresh_replay and not Source.of(configs[0]).collects:
        raise InputError(f"{run.name!r} collects no rows, so --fresh-replay would leave it none.")
    _check(singles[0], configs[0])
    request.check(configs[0])
    for single in singles:
        mend_replay(single)
    run = take_over(run)
    if not request.fresh_replay and (keys := _outdating(singles[0], configs[0])):
        announce_retirement(run.name, keys)
    return run, configs


def announce_start(run: Run) -> Run:
    """Replaces the event that ended a single run's last term, before anyone follows the new one."""
    reports.publish(run, reports.current_event(run, Table.open(run.store, run.name)))
    return run


def has_work_left(run: Run, config: ResolvedConfig | None = None) -> bool:
    """Whether a run has yet to finish, under its own settings or under `config`."""
    event = latest_event(run)
    return event.state != "finished" or not _limits_met(event, config or run.config)


def reconfigured(run: Run, config: ResolvedConfig, fresh_replay: bool) -> Run:
    """Stores a single run's new settings, and retires the rows that they leave out of date.

    A new update-to-data ratio holds only from here on. If it were applied to the steps so far, the
    learner or the collectors would have to wait long for the other to catch up. A run that is left
    without rows to learn from gathers `learn.start_rows` first.
    """
    table, revised = Table.open(run.store, run.name), revisions(run, config)
    starts_over = fresh_replay or bool(_outdating(run, config))
    old, new = (
        Pace.of(one.config, one.source, one.preloaded_rows)
        for one in (run.record, run.record.with_config(config))
    )
    if starts_over or (old.free_rows, old.rows_per_update) != (new.free_rows, new.rows_per_update):
        checkpoint = checkpoints.load_checkpoint(run)
        updates = 0 if checkpoint is None else checkpoint.weights.learner_steps
        rows = Pace.of_run(run.record).counted(table.counters())
        awaited, _ = run.record.pace_origin or (0, 0)
        rows = rows + config.learn.start_rows if starts_over else max(rows, awaited)
        revised["pace_origin"] = rows, updates
    if fresh_replay:
        table.clear()
    elif starts_over:
        retire_all(table)
    elif _undoes_retirement(run, config):
        reinstate_all(table)
    policy = checkpoints.best_or_newest(run) or checkpoints.newest_weights(run)
    if policy and Source.of(config).collects and not run.record.source.collects:
        revised["began_with_policy"] = True
    record = run.record.with_config(config).model_copy(update=revised)
    if policy and record.is_gated and _gate_of(record) != _gate_of(run.record):
        open_gate(replace(run, record=record), policy)  # First, so that a crash leaves it to redo.
    return run.revised(config=config, **revised)


def _gate_of(record: Record) -> tuple[bool, bool]:
    """Whether a run has a gate, and whether its actors begin with a baseline."""
    return record.is_gated, record.judge == "live" and bool(record.config.eval.baseline)


def _outdating(run: Run, config: ResolvedConfig) -> list[str]:
    """The settings in which `config` changes the task, so that the stored rows are out of date."""
    return outdating_settings(run.record, run.record.with_config(config))


def _undoes_retirement(run: Run, config: ResolvedConfig) -> bool:
    """Whether `config` brings back the rows that earlier resumes have retired.

    It does if it turns `replay.retire_outdated` off, unless it also changes the environment: the
    user then means only that this one change is harmless.
    """
    is_turned_off = run.config.replay.retire_outdated and not config.replay.retire_outdated
    return is_turned_off and config.env == run.config.env


def _new_config(
    run: Run, steps: int | None, changes: Mapping[str, Any] | Iterable[str]
) -> ResolvedConfig:
    """The run's settings with the changes. Refuses one that its rows or weights cannot follow."""
    event, old = latest_event(run), run.config
    config = changed(changed(old, changes), {} if steps is None else {"steps": steps})
    if config.steps != old.steps and config.steps is not None and config.steps <= event.env_steps:
        raise InputError(
            f"{run.name!r} has taken {event.env_steps:,} steps already. "
            f"--steps is the new total, so it must be more than that; got {config.steps:,}."
        )
    limits = ("steps", "learner_steps", "max_time", "target_return")
    kept = {key for key in limits if getattr(config, key) == getattr(old, key)}
    if event.state == "finished" and (steps is not None or len(kept) < len(limits)):
        # The limit that ended the run would end it again at once.
        spent = _limits_met(event, old) & kept - ({"steps"} if steps else set())
        config = changed(config, dict.fromkeys(spent))
    config = anchor_references(with_room_for_episodes(config, old))
    require_same(run, config, _FIXED)
    return config


def _limits_met(event: Event, config: ResolvedConfig) -> set[str]:
    """The names of the limits in `config` that the run had met at `event`."""
    result = event.result
    score = result.eval_return if result and result.reached_target else None
    pairs = {
        "steps": (event.env_steps, config.steps),
        "learner_steps": (event.learner_steps, config.learner_steps),
        "max_time": (event.seconds, config.max_time),
        "target_return": (score, config.target_return),
    }
    return {
        key
        for key, (used, limit) in pairs.items()
        if used is not None and limit is not None and used >= limit
    }


def _check(run: Run, config: ResolvedConfig) -> None:
    """Tries the new settings on the environment, the model and the replay."""
    check_again(run.record, config)
    check_judging(run.record.with_config(config), run.store)
    check_checkpoint_fits(run.store, config, run.record.spaces)
    require_same_model(run, config)
    if config.agent.offline and not run.record.source.collects and Source.of(config).collects:
        warnings.warn(
            f"Resumed with new rows, {run.name!r} imitates those too, and can evict its data. "
            f"A new run with `--from {run.name}` would keep the data apart, as demonstrations.",
            stacklevel=1,
        )
    if config.replay.demo_share and DemoLayout.load(run.store, run.name) is None:
        raise InputError(
            f"replay.demo_share needs demonstrations, and {run.name!r} began without any. Start a "
            f"new run with --from {run.name}, and --preload if they are in a file."
        )


def mend_replay(run: Run) -> None:
    """Repairs an insert that Redis applied only in part, unless the run is live again."""
    event, term, _ = settled_standing(run)
    if event.ended:
        begin_term(run.store, run.name, term + 1)  # No role of the last term inserts meanwhile.
        for note in mend(run.store, run.name):
            warnings.warn(note, stacklevel=1)
