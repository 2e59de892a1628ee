"""Takes a stored run or group over, with changes that its data can follow."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from replayflow.pipeline.config import Life, ResolvedConfig, Source, changed
from replayflow.pipeline.config.evaluation import with_room_for_episodes
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.checks import require_same, require_same_model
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
from replayflow.pipeline.runs import catalog, checkpoints, reports
from replayflow.pipeline.runs.lease import still_live, take_over
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event, settled_standing
from replayflow.pipeline.runs.trials import awaits_verdict

_STOPPING_SECONDS = 60
_NO_VERDICT = dict.fromkeys(("best", "trials"))
_FIXED = Life.WEIGHTS | Life.ROWS | Life.REPLAY | Life.START


def resume(
    run: Run,
    steps: int | None,
    changes: Mapping[str, Any] | Iterable[str],
    check: Callable[[ResolvedConfig], None] | None,
    fresh_replay: bool = False,
) -> Run | None:
    """The run or group in a new term, owned by this process. None if it has nothing left to do.

    `check` may refuse the new settings, before anything is changed. `fresh_replay` deletes
    the rows.
    """
    if not latest_event(run).ended:
        raise still_live(run)
    if not run.record.ready:
        raise InputError(
            f"{run.name!r} was interrupted before it had all its first rows, and has learned "
            f"nothing. Remove it with `replayflow delete {run.name}`, and train again."
        )
    run.record.find_users_code()
    changes = changes if isinstance(changes, Mapping | str) else list(changes)
    is_changed = steps is not None or bool(changes) or fresh_replay
    if run.record.sweep:
        return _resume_sweep(run, is_changed, check)
    if is_changed and awaits_verdict(run):
        raise InputError(
            f"The sweep {run.record.group!r} has yet to score {run.name!r}, so its settings cannot "
            "change. Train --from it instead."
        )
    singles = catalog.singles(run)
    for single in singles:
        Table.open(single.store, single.name)  # A sweep's loser has no rows to go on with.
    configs = [_new_config(single, steps, changes) for single in singles]
    # A group whose runs were each resumed alone has still to say that it has finished.
    is_finished = latest_event(run).state == "finished"
    if not singles or (is_finished and not any(map(has_work_left, singles, configs))):
        if fresh_replay or configs != [single.config for single in singles]:
            raise InputError(
                f"{run.name!r} has finished, so the change would do nothing. Give --steps too."
            )
        return None
    if fresh_replay and not Source.of(configs[0]).collects:
        raise InputError(f"{run.name!r} collects no rows, so --fresh-replay would leave it none.")
    _check(singles[0], configs[0])
    if check is not None:
        check(configs[0])
    for single in singles:
        _mend_replay(single)
    run = take_over(run)
    if not fresh_replay and (keys := _outdating(singles[0], configs[0])):
        announce_retirement(run.name, keys)
    if not run.record.members:
        return announce_start(_reconfigured(run, configs[0], fresh_replay))
    for member, config in zip(singles, configs, strict=True):
        if not latest_event(member).ended and member.term:
            continue  # Someone has resumed it alone.
        _reconfigured(member, config, fresh_replay)
    run = run.revised(config=changed(configs[0], {"seed": run.config.seed}))
    return announce_start(run.revised(files=run.record.hash_files()))


def _resume_sweep(
    sweep: Run, is_changed: bool, check: Callable[[ResolvedConfig], None] | None
) -> Run | None:
    if is_changed:
        raise InputError(
            f"{sweep.name!r} is a sweep, whose trials would not compare after a change. "
            "Resume it as it is, or train --from one of its runs."
        )
    if latest_event(sweep).state == "finished":
        return None
    if check is not None:
        check(sweep.config)
    deadline = time.monotonic() + _STOPPING_SECONDS
    for member in sweep.members():
        # Runs with owners of their own outlive a killed sweep, while they write a checkpoint.
        while not settled_standing(member).event.ended:
            if time.monotonic() > deadline:
                raise still_live(member)
            time.sleep(0.2)
        _mend_replay(member)
        member.revised()  # Roles read the stored record, whose paths may be from before a move.
    return announce_start(take_over(sweep).revised(files=sweep.record.hash_files()))


def announce_start(run: Run) -> Run:
    """Replaces the event that ended the last term, before anyone follows the new one."""
    if run.record.members:
        event = latest_event(run).model_copy(
            update={"state": "starting", "error": None, "progress": 0.0, **_NO_VERDICT}
        )
    else:
        event = reports.current_event(run, Table.open(run.store, run.name))
    reports.publish(run, event)
    return run


def enlist(member: Run) -> Run | None:
    """Takes a group's run over, unless it has no work left or someone has resumed it alone."""
    with suppress(InputError):
        return announce_start(take_over(member)) if has_work_left(member) else None
    return None


def has_work_left(run: Run, config: ResolvedConfig | None = None) -> bool:
    """Whether a run has yet to finish, under its own settings or under `config`."""
    event = latest_event(run)
    return event.state != "finished" or not _limits_met(event, config or run.config)


def _reconfigured(run: Run, config: ResolvedConfig, fresh_replay: bool) -> Run:
    """Stores the new settings, and sets aside the rows that they leave out of date.

    A new pace holds from here on. Applied to the past, it would stall one side for long. A run that
    is left without rows to learn from gathers `learn.start_rows` first.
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
    return run.revised(config=config, **revised)


def _outdating(run: Run, config: ResolvedConfig) -> list[str]:
    return outdating_settings(run.record, run.record.with_config(config))


def _undoes_retirement(run: Run, config: ResolvedConfig) -> bool:
    """Beside a change of the environment, turning retirement off speaks of that change alone."""
    is_turned_off = run.config.replay.retire_outdated and not config.replay.retire_outdated
    return is_turned_off and config.env == run.config.env


def _new_config(
    run: Run, steps: int | None, changes: Mapping[str, Any] | Iterable[str]
) -> ResolvedConfig:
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
    check_again(run.record, config)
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


def _mend_replay(run: Run) -> None:
    event, term, _ = settled_standing(run)
    if event.ended:
        begin_term(run.store, run.name, term + 1)  # No role of the last term inserts meanwhile.
        for note in mend(run.store, run.name):
            warnings.warn(note, stacklevel=1)
