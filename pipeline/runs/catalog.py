"""Lists, stops and deletes runs, groups and sweeps."""

import shutil
from collections.abc import Callable
from contextlib import suppress

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.joint import as_members_stand
from replayflow.pipeline.runs.lease import still_live, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run, files_of, find, names
from replayflow.pipeline.runs.status import latest_event, settled_standing
from replayflow.pipeline.runs.trials import ranked, read_trials
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import NAMES


def all_runs(store: Store) -> list[Run]:
    """The stored runs, oldest first. Those in a format newer than this release's are left out."""
    runs = []
    for name in names(store):
        with suppress(InputError):
            runs.append(Run.open(store, name))
    return sorted(runs, key=lambda run: run.record.created)


def singles(run: Run) -> list[Run]:
    """The stored runs of a group or a sweep, or else the run itself."""
    return run.members() if run.record.members else [run]


def single_names(run: Run) -> tuple[str, ...]:
    """The names of `singles` in order, including runs that are deleted or yet to be stored."""
    return run.record.members or (run.name,)


def representatives(run: Run) -> list[Run]:
    """The runs that stand for `run`: its `singles`, or those of a sweep's best trial so far."""
    if run.record.sweep is None:
        return singles(run)
    best = [name for trial in ranked(read_trials(run))[:1] for name in trial.runs]
    return list(filter(None, map(run.member, best)))


def present_event(run: Run) -> Event:
    """The event to show for `run`. That of a group or a sweep is as its runs stand now."""
    return as_members_stand(run.record, latest_event(run), list(map(latest_event, run.members())))


def latest_events(store: Store) -> list[tuple[Record, Event]]:
    """The record and the `present_event` of each stored run, oldest first."""
    found = []
    for run in all_runs(store):
        with suppress(SupersededError):  # It has just been deleted.
            found.append((run.record, present_event(run)))
    return found


def standalone_replays(store: Store) -> dict[str, int]:
    """The size of each replay that belongs to no run, by name."""
    found = {key.partition("{")[2].partition("}")[0] for key in store.scan("replayflow:{*}:replay")}
    sizes = {}
    for name in sorted(found.difference(names(store))):
        with suppress(InputError, SupersededError):  # It has just been deleted.
            sizes[name] = Table.open(store, name).counters().size
    return sizes


def request_stop(run: Run) -> None:
    """Asks the present owner to stop. A group's owner passes that on to its runs."""
    with suppress(SupersededError):
        current = Run.open(run.store, run.name)
        if current.id == run.id:
            current.stop()


def delete(workspace: Workspace, name: str, confirm: Callable[[], None] = lambda: None) -> None:
    """Removes a run, a group with its runs, or a replay that stands alone.

    `confirm` is called once it is clear that `name` can be removed, and raises to prevent it.
    """
    _removable(workspace.store, name)
    confirm()
    layout, runs = _removable(workspace.store, name)  # The question may have stood for hours.
    # Once this process owns them, no resume can come between the check and the removal.
    for run in reversed([take_over(run) for run in runs]):
        remove(workspace, run)
    if layout is not None:
        layout.delete(workspace.store)


def _removable(store: Store, name: str) -> tuple[Layout | None, list[Run]]:
    """The standalone replay, or else the runs, that go with `name`. Refuses a live run."""
    layout = Layout.load(store, name)
    if layout is not None and find(store, name) is None:
        return layout, []
    run = Run.open(store, name)
    runs = [run, *run.members()]
    for each in runs:
        if not settled_standing(each).event.ended:
            raise still_live(each)
    return None, runs


def remove(workspace: Workspace, run: Run) -> None:
    """Deletes one run's keys and files without any check. `delete` is the safe way."""
    layout = Layout.load(workspace.store, run.name)
    if layout is not None:
        layout.delete(workspace.store)
    workspace.store.call("UNLINK", *run.keys.stored())
    workspace.store.call("SREM", NAMES, run.name)
    shutil.rmtree(files_of(workspace.home, run.name), ignore_errors=True)
