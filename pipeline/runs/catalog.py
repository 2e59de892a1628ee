"""Lists, stops and deletes runs and groups."""

import shutil
from collections.abc import Callable
from contextlib import suppress

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.replay.layout import Layout
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.lease import still_live, take_over
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run, files_of, find, names
from replayflow.pipeline.runs.status import latest_event, settled_standing
from replayflow.pipeline.runs.trials import ranked, read_trials
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.connection import Store
from replayflow.pipeline.store.keys import NAMES


def all_runs(store: Store) -> list[Run]:
    """Oldest first, without those of a newer format."""
    runs = []
    for name in names(store):
        with suppress(InputError):
            runs.append(Run.open(store, name))
    return sorted(runs, key=lambda run: run.record.created)


def singles(run: Run) -> list[Run]:
    """A group's runs, or the run itself."""
    return run.members() if run.record.members else [run]


def representatives(run: Run) -> list[Run]:
    """`singles`, but of a sweep only the runs of its best trial so far."""
    if run.record.sweep is None:
        return singles(run)
    best = [name for trial in ranked(read_trials(run))[:1] for name in trial.runs]
    return list(filter(None, map(run.member, best)))


def latest_events(store: Store) -> list[tuple[Record, Event]]:
    found = []
    for run in all_runs(store):
        with suppress(SupersededError):  # It has just been deleted.
            found.append((run.record, latest_event(run)))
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
    layout = Layout.load(workspace.store, run.name)
    if layout is not None:
        layout.delete(workspace.store)
    workspace.store.call("UNLINK", *run.keys.stored())
    workspace.store.call("SREM", NAMES, run.name)
    shutil.rmtree(files_of(workspace.home, run.name), ignore_errors=True)
