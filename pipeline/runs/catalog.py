"""Lists, stops and deletes runs and groups."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pipeline.errors import InputError, SupersededError
from pipeline.progress.events import Event
from pipeline.replay.layout import Layout
from pipeline.runs.lease import still_live
from pipeline.runs.record import Record
from pipeline.runs.run import Run, find, names
from pipeline.runs.status import latest_event, settled_standing
from pipeline.services.workspace import Workspace
from pipeline.store.connection import Store
from pipeline.store.keys import NAMES


def all_runs(store: Store) -> list[Run]:
    """Oldest first, without those of a newer format."""
    runs = []
    for name in names(store):
        with suppress(InputError):
            runs.append(Run.open(store, name))
    return sorted(runs, key=lambda run: run.record.created)


def latest_events(store: Store) -> list[tuple[Record, Event]]:
    found = []
    for run in all_runs(store):
        with suppress(SupersededError):  # It has just been deleted.
            found.append((run.record, latest_event(run)))
    return found


def files_of(workspace: Workspace, name: str) -> Path:
    """The folder of a run's TensorBoard files and its owner's output."""
    return workspace.home / "runs" / name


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
    store = workspace.store
    layout = Layout.load(store, name)
    if layout is not None and find(store, name) is None:
        confirm()
        layout.delete(store)
        return
    run = Run.open(store, name)
    doomed = [*run.members(), run]
    for each in reversed(doomed):
        if not settled_standing(each).event.ended:
            raise still_live(each)
    confirm()
    for each in doomed:
        remove(workspace, each)


def remove(workspace: Workspace, run: Run) -> None:
    layout = Layout.load(workspace.store, run.name)
    if layout is not None:
        layout.delete(workspace.store)
    workspace.store.call("UNLINK", *run.keys.stored())
    workspace.store.call("SREM", NAMES, run.name)
    shutil.rmtree(files_of(workspace, run.name), ignore_errors=True)
