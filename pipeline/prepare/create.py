"""Stores a new run, group or sweep: its record, its replay, and its first rows and weights."""

import re
import time
import warnings
from contextlib import ExitStack
from typing import Self

from replayflow.pipeline.config import Config, Source, changed
from replayflow.pipeline.config.references import short_name
from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.prepare.capacity import room_bytes
from replayflow.pipeline.prepare.completion import as_it_stands, completed, open_parent
from replayflow.pipeline.prepare.first_rows import store_first_rows
from replayflow.pipeline.prepare.judging import check_judging
from replayflow.pipeline.prepare.preload import Meter, Preload
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.prepare.sizes import check_checkpoint_fits
from replayflow.pipeline.prepare.task_changes import announce_retirement, outdating_settings
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.roles.pace import Pace
from replayflow.pipeline.runs import checkpoints, reports
from replayflow.pipeline.runs.catalog import remove
from replayflow.pipeline.runs.gate import open_gate
from replayflow.pipeline.runs.held_out import read_held_out, save_held_out
from replayflow.pipeline.runs.lease import Heartbeat, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run, find, is_taken, name_taken
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.services.cores import usable_cores
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.views.differences import changes_from


def no_meter(doing: str, done: int, total: int) -> None:
    """A `Meter` that shows nothing."""


def default_name(config: Config) -> str:
    """The environment's name, cut down to the characters and length that a run's may have."""
    last_part = re.split(r"[/:]", short_name(str(config.env.id)).partition("@")[0])[-1]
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
    """Reads all of `--preload` once, so that a bad row is found before anything is stored."""
    if record.config.preload is not None:
        Preload(record).check(meter)


def named(store: Store, record: Record) -> Record:
    """`record`, with a dated name if the user gave it none."""
    name = record.name or dated_name(store, default_name(record.config))
    return record.model_copy(update={"name": name})


def create(workspace: Workspace, record: Record, meter: Meter = no_meter) -> Run:
    """Stores a single run, which this process then owns. An error stores nothing."""
    with Creation(workspace, named(workspace.store, record), meter) as creation:
        creation.complete(room_bytes(workspace.store))
        creation.review()
        return creation.store_run()


class Creation:
    """The steps by which a planned record is stored, as a single run or as a batch of `members`.

    Take them in a `with` block, in the order of the methods below. The block holds the lease of
    what it has stored, and removes all of that again if it raises.
    """

    def __init__(
        self,
        workspace: Workspace,
        record: Record,
        meter: Meter = no_meter,
        members: tuple[str, ...] = (),
    ) -> None:
        self._workspace, self._store = workspace, workspace.store
        self._record, self._meter, self._members = record, meter, members
        self._parent = open_parent(self._store, record)
        self._heartbeat, self._removals = ExitStack(), ExitStack()
        for name in (record.name, *members):
            if is_taken(self._store, check_name(name)):
                raise name_taken(name)

    def __enter__(self) -> Self:
        return self

    def complete(self, room: float | None, parallel: int = 1) -> None:
        """Settles the settings that depend on Redis and on this machine.

        Redis has `room` bytes for each replay, and `parallel` runs at a time share the cores.
        """
        self._record, _ = completed(self._record, self._parent, room, usable_cores() // parallel)
        check_checkpoint_fits(self._store, self._record.config, self._record.spaces)

    def review(self) -> None:
        """Refuses a bad `--publish`, baseline or limit, and says what `--from` has changed."""
        check_judging(self._record, self._store)
        check_publish(self._record.config, self._record.spaces)
        if self._parent is not None:
            _require_a_first_player(self._parent, self._record)
            _warn_of_changes(self._parent, self._record)

    def store_run(self) -> Run:
        """Stores a single run with its first rows and weights, and marks it ready."""
        run = self._store_owned(self._record, Event(run=self._record.name, state="starting"))
        return _fill(run, self._parent, self._meter)

    def store_batch(self, parallel: int) -> Run:
        """Stores the record of a group or a sweep, which the caller has yet to mark ready."""
        record = self._record.model_copy(update={"members": self._members, "parallel": parallel})
        first = Event(run=record.name, state="starting", runs_total=len(self._members), runs_done=0)
        return self._store_owned(record, first)

    def store_member(self, name: str, seed: int) -> None:
        """Stores one run of the batch, which has no owner until the conductor takes it over."""
        config = changed(self._record.config, {"seed": seed})
        own = {"name": name, "config": config, "group": self._record.name}
        _fill(self._store_record(self._record.model_copy(update=own)), self._parent, self._meter)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._heartbeat.close()
        if error is None:
            return
        self._removals.close()
        if isinstance(error, SupersededError) and self._parent and not _is_whole(self._parent):
            raise InputError(
                f"The run {self._parent.name!r} was deleted while it was being copied, or its rows "
                "were. No new run was made."
            ) from None

    def _store_record(self, record: Record) -> Run:
        run = Run.create(self._store, record)
        self._removals.callback(remove, self._workspace, run)
        return run

    def _store_owned(self, record: Record, first: Event) -> Run:
        """Stores `record` and takes it over. `first` is published at each beat of its lease."""
        run = take_over(self._store_record(record))
        self._heartbeat.enter_context(Heartbeat(run, on_beat=lambda _: reports.publish(run, first)))
        return run


def _is_whole(parent: Run) -> bool:
    """Whether the run and its replay are both still stored."""
    current = find(parent.store, parent.name)
    has_rows = parent.store.call("EXISTS", parent.keys.replay)
    return current is not None and current.id == parent.id and bool(has_rows)


def _require_a_first_player(parent: Run, record: Record) -> None:
    """Refuses to give actors the weights of a parent whose own actors never left its baseline."""
    is_unaided = record.source is Source.ACTORS and not record.config.eval.baseline
    if is_unaided and record.config.collect.gate and checkpoints.best_or_newest(parent) is None:
        raise InputError(
            f"No weights of {parent.name!r} have beaten its baseline. Give that --baseline again."
        )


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
    held_out = read_held_out(run) or ()
    policy = None if parent is None else checkpoints.best_or_newest(parent)
    run = run.revised(
        preloaded_rows=table.counters().inserted,
        held_out_steps=sum(len(part["reward"]) for part in held_out),
        began_with_policy=policy is not None and run.record.source.collects,
    )
    if policy is not None and run.record.is_gated:
        open_gate(run, checkpoints.Weights(0, 0, policy.data))
    run = run.revised(ready=True)
    if parent and run.config.copies_rows and outdating_settings(parent.record, run.record):
        rows = Pace.of_run(run.record).counted(table.counters())
        run = run.revised(pace_origin=(rows + run.config.learn.start_rows, 0))
    reports.publish(run, reports.current_event(run, table))
    return run


def _inherit(run: Run, parent: Run) -> None:
    """Copies the parent's checkpoint, with its counts of steps and updates set to 0."""
    checkpoint = checkpoints.load_checkpoint(parent)
    counts = parent.state()  # Raises if it has been deleted.
    assert checkpoint is not None
    weights = checkpoints.Weights(0, 0, checkpoint.weights.data)
    checkpoints.save_checkpoint(run, checkpoint._replace(weights=weights))
    # Going on from the parent's counts gives new random streams under the same seed.
    run.update(RunState(starts=counts.starts, evaluations=counts.evaluations))
    if counts.variation and (run.record.source.collects or not run.config.preload):
        run.update(RunState(variation=counts.variation))
    if run.record.holds_out and run.config.copies_rows and (held_out := read_held_out(parent)):
        save_held_out(run, held_out)
