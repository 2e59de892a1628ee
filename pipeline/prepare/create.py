"""Stores a new run or group: its record, its replay, and its first rows and weights."""

import re
import time
import warnings
from contextlib import ExitStack

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.prepare.capacity import room_bytes
from replayflow.pipeline.prepare.completion import as_it_stands, completed, open_parent
from replayflow.pipeline.prepare.first_rows import (
    store_first_rows,
)
from replayflow.pipeline.prepare.preload import Meter, Preload
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.prepare.sizes import check_checkpoint_fits
from replayflow.pipeline.prepare.task_changes import announce_retirement, outdating_settings
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.runs import checkpoints, reports
from replayflow.pipeline.runs.catalog import remove
from replayflow.pipeline.runs.lease import Heartbeat, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run, find, is_taken, name_taken
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.views.differences import changes_from


def no_meter(doing: str, done: int, total: int) -> None:
    """A `Meter` that shows nothing."""


def default_name(config: Config) -> str:
    """The environment's name, as far as a run's name can hold it."""
    last_part = re.split(r"[/:]", str(config.env.id).partition("@")[0])[-1]
    return re.sub(r"[^a-z0-9_.-]+", "-", last_part.lower())[:64].strip(".-") or "run"


def dated_name(store: Store, stem: str) -> str:
    """A free name that is `stem` followed by the date and time."""
    name = dated = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in range(2, 1000):
        if not is_taken(store, name):
            break
        name = f"{dated}.{number}"
    return name


def check_preload(record: Record, meter: Meter = no_meter) -> None:
    """Reads the whole file once, so that a bad row is found before anything is stored."""
    if record.config.preload is not None:
        Preload(record).check(meter)


def create(
    workspace: Workspace,
    record: Record,
    runs: int | None = None,
    parallel: int = 1,
    meter: Meter = no_meter,
) -> Run:
    """Stores a run, or a group of `runs`, which this process then owns. An error stores nothing.

    A sweep's runs are only named here. Each is made when its turn comes.
    """
    parent = open_parent(workspace.store, record)
    try:
        return _create(workspace, record, parent, runs, parallel, meter)
    except SupersededError:
        if parent is None or _is_whole(parent):
            raise
        raise InputError(
            f"The run {parent.name!r} was deleted while it was being copied, or its rows were. "
            "No new run was made."
        ) from None


def _is_whole(parent: Run) -> bool:
    """Whether the run and its replay are both still stored."""
    current = find(parent.store, parent.name)
    has_rows = parent.store.call("EXISTS", parent.keys.replay)
    return current is not None and current.id == parent.id and bool(has_rows)


def _create(
    workspace: Workspace,
    record: Record,
    parent: Run | None,
    runs: int | None,
    parallel: int,
    meter: Meter,
) -> Run:
    store = workspace.store
    name = record.name or dated_name(store, default_name(record.config))
    seeded = tuple(f"{name}-{index}" for index in range(runs or 0))
    members = record.sweep.run_names(name) if record.sweep else seeded
    for wanted in (name, *members):
        if is_taken(store, check_name(wanted)):
            raise name_taken(wanted)
    record = record.model_copy(update={"name": name})
    record, _ = completed(record, parent, room_bytes(store, runs or 1, record.is_trial))
    check_checkpoint_fits(store, record.config, record.spaces)
    if not record.is_trial:  # Its sweep has done these.
        check_publish(record.config, record.spaces)
        if parent is not None:
            _warn_of_changes(parent, record)

    with ExitStack() as on_error:

        def begin(record: Record) -> Run:
            run = Run.create(store, record)
            on_error.callback(remove, workspace, run)
            return run

        run = take_over(begin(record.model_copy(update={"members": members, "parallel": parallel})))
        counts = {"runs_total": len(members), "runs_done": 0} if members else {}
        first = Event(run=name, state="starting", **counts)
        with Heartbeat(run, on_beat=lambda _: reports.publish(run, first)):
            for index, member in enumerate(seeded):
                config = changed(record.config, {"seed": record.config.seed + index})
                own = record.model_copy(update={"name": member, "config": config, "group": name})
                _fill(begin(own), parent, meter)
            filled = run.revised(ready=True) if members else _fill(run, parent, meter)
        on_error.pop_all()
    return filled


def _warn_of_changes(parent: Run, record: Record) -> None:
    if changes := changes_from(parent.name, as_it_stands(parent).config, record.config):
        warnings.warn(changes, stacklevel=1)
    if record.config.copies_rows and (keys := outdating_settings(parent.record, record)):
        announce_retirement(parent.name, keys)


def _fill(run: Run, parent: Run | None, meter: Meter) -> Run:
    """Gives a run that has just been stored its first weights and rows, and marks it ready."""
    if parent is not None:
        _inherit(run, parent)
    table = store_first_rows(run, parent, meter)
    run = run.revised(ready=True, preloaded_rows=table.counters().inserted)
    if parent and run.config.copies_rows and outdating_settings(parent.record, run.record):
        rows = Pace.of_run(run.record).counted(table.counters())
        run = run.revised(pace_origin=(rows + run.config.learn.start_rows, 0))
    reports.publish(run, reports.current_event(run, table))
    return run


def _inherit(run: Run, parent: Run) -> None:
    """Copies the parent's checkpoint."""
    checkpoint = checkpoints.load_checkpoint(parent)
    counts = parent.state()  # Raises if it has been deleted.
    assert checkpoint is not None
    weights = checkpoints.Weights(0, 0, checkpoint.weights.data)
    checkpoints.save_checkpoint(run, checkpoint._replace(weights=weights))
    # Going on from the parent's counts gives new random streams under the same seed.
    run.update(RunState(starts=counts.starts, evaluations=counts.evaluations))
