"""Stores a new run or group: its record, its replay, and its first rows and weights."""

import re
import time
import warnings
from contextlib import ExitStack

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.prepare.capacity import with_fitting_capacity
from replayflow.pipeline.prepare.first_rows import (
    first_row_count,
    store_first_rows,
    with_first_rows_settled,
)
from replayflow.pipeline.prepare.inheritance import as_it_stands, started_from
from replayflow.pipeline.prepare.outdated_rows import announce_retirement, outdating_settings
from replayflow.pipeline.prepare.preload import Meter, Preload
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.prepare.resume import require_same_model
from replayflow.pipeline.prepare.sizes import check_checkpoint_fits
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.scanning import require_loaded
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.runs import checkpoints, reports
from replayflow.pipeline.runs.catalog import remove
from replayflow.pipeline.runs.lease import Heartbeat, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run, find, is_taken, name_taken
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.views.differences import changes_from


def no_meter(doing: str, done: int, total: int) -> None:
    pass


def default_name(config: Config) -> str:
    """The environment's name, as far as a run's name can hold it."""
    last_part = re.split(r"[/:]", str(config.env.id).partition("@")[0])[-1]
    return re.sub(r"[^a-z0-9_.-]+", "-", last_part.lower())[:64].strip(".-") or "run"


def dated_name(store: Store, stem: str) -> str:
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
    """The run, or the group of `runs`, owned by this process. An error leaves nothing stored.

    A sweep's runs are only named here. Each is made when its turn comes.
    """
    source = source_of(workspace.store, record)
    try:
        return _create(workspace, record, source, runs, parallel, meter)
    except SupersededError:
        if source is None or _is_whole(source):
            raise
        raise InputError(
            f"The run {source.name!r} was deleted while it was being copied, or its rows were. "
            "No new run was made."
        ) from None


def _is_whole(source: Run) -> bool:
    """Whether the run and its replay are both still stored."""
    current = find(source.store, source.name)
    has_rows = source.store.call("EXISTS", source.keys.replay)
    return current is not None and current.id == source.id and bool(has_rows)


def _create(
    workspace: Workspace,
    record: Record,
    source: Run | None,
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
    if source is not None:
        record = started_from(record, source)
    if not record.is_trial:  # Its sweep has done so.
        check_publish(record.config, record.spaces)
    check_checkpoint_fits(store, record.config, record.spaces)
    of_rows = source if record.config.copies_rows else None
    record = with_first_rows_settled(record, of_rows)
    record = with_fitting_capacity(record, store, runs or 1, first_row_count(record, of_rows))
    changes = source and changes_from(source.name, as_it_stands(source), record.config)
    if changes and not record.is_trial:
        warnings.warn(changes, stacklevel=1)
        if of_rows and (keys := outdating_settings(of_rows.record, record)):
            announce_retirement(of_rows.name, keys)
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
                _fill(begin(own), source, meter)
            filled = run.revised(ready=True) if members else _fill(run, source, meter)
        on_error.pop_all()
    return filled


def source_of(store: Store, record: Record) -> Run | None:
    """The run named by `from_run`, if its rows and weights fit this one."""
    name = record.config.from_run
    if name is None:
        return None
    source = Run.open(store, name)
    source.require_single()
    theirs, ours = source.record.spaces, record.spaces
    # An ExternalEnv's masks are optional, and rows without a mask allowed every choice.
    if source.config.env.external or record.config.env.external or theirs.mask is None:
        theirs, ours = theirs.without_info_mask(), ours.without_info_mask()
    theirs.require(ours, f"the run {name!r}")
    checkpoint = checkpoints.load_checkpoint(source)
    if checkpoint is None:
        raise InputError(f"The run {name!r} has no checkpoint to start from.")
    if record.config.copies_rows:
        require_loaded(Table.open(store, name))  # A sweep's loser has no rows to open.
    require_same_model(source, started_from(record, source).config, record.config.copies_rows)
    return source


def _fill(run: Run, source: Run | None, meter: Meter) -> Run:
    if source is not None:
        _inherit(run, source)
    table = store_first_rows(run, source if run.config.copies_rows else None, meter)
    run = run.revised(ready=True, preloaded_rows=table.counters().inserted)
    if source and run.config.copies_rows and outdating_settings(source.record, run.record):
        rows = Pace.of_run(run.record).counted(table.counters())
        run = run.revised(pace_origin=(rows + run.config.learn.start_rows, 0))
    reports.publish(run, reports.current_event(run, table))
    return run


def _inherit(run: Run, source: Run) -> None:
    checkpoint = checkpoints.load_checkpoint(source)
    starts, evaluations = source.get("starts", "evaluations")  # Raises if it has been deleted.
    assert checkpoint is not None
    weights = checkpoints.Weights(0, 0, checkpoint.weights.data)
    checkpoints.save_checkpoint(run, checkpoint._replace(weights=weights))
    # Going on from the source's counts gives new random streams under the same seed.
    run.set(starts=starts or 0, evaluations=evaluations or 0)
