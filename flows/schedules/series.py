"""A series: the runs that one schedule has started. `serve` and its flow runs both use this."""

import fcntl
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.config.settings import AnyConfig
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.catalog import all_runs, delete
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event, settled_standing
from replayflow.pipeline.services.workspace import Workspace

PREVIOUS = "previous"
"""The value of `--from` that stands for the newest usable run of the series."""
SPEC_VARIABLE = "REPLAYFLOW_SERIES"
"""The environment variable that holds the `SeriesSpec`."""
TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGHUP)
"""The signals that a terminal sends to `serve` and its flow run alike."""


class SeriesSpec(BaseModel):
    """What every run of a series is told.

    It travels in the environment: Prefect stores and shows parameters, and `env.kwargs` may hold
    a password.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    series: str
    config: Config
    keep: int | None
    folder: Path
    no_proxy: str | None = None
    """The user's value of that variable, for the simulator. Prefect's processes get another."""

    def to_json(self) -> str:
        """JSON without the settings that were left open, whose defaults each run resolves anew."""
        return self.model_dump_json(exclude_unset=True)


@contextmanager
def turn(workspace: Workspace, series: str) -> Iterator[bool]:
    """Yields whether the series may start a run. If so, no other starts until the block ends.

    A file lock keeps out a second run, even if the first has outlived its `serve`. Unlike one of
    Prefect's concurrency slots, it is freed at once when its process is killed. A run that was
    resumed by hand holds no lock, so Redis is asked too.
    """
    with (workspace.folder("series") / f"{series}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            ours = False
        else:
            ours = all(settled_standing(run).event.ended for run in runs_of(workspace, series))
        yield ours


@contextmanager
def only_server(workspace: Workspace, series: str) -> Iterator[None]:
    """Refuses a second `serve` of one name, which would replace the schedule and prune its runs."""
    with (workspace.folder("series") / f"{series}.served").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{series!r} is being served already. Name another with --run."
            ) from None
        yield


def with_previous(config: AnyConfig, earlier: list[Run]) -> AnyConfig:
    """Replaces `--from previous` by the newest of `earlier` that has a checkpoint, or by none."""
    if config.from_run != PREVIOUS:
        return config
    for run in reversed(earlier):
        if run.record.ready and run.store.call("EXISTS", run.keys.checkpoint):
            # The file's rows went into the first run, and have been handed down since.
            return changed(config, {"from_run": run.name, "preload": None})
    return changed(config, {"from_run": None, "fresh_replay": False})


def prune(workspace: Workspace, series: str, keep: int, parent: str | None = None) -> None:
    """Deletes all but the newest `keep` runs of the series.

    It spares `parent`, which the series starts from, and the newest finished run, which a string
    of failures would otherwise push out.
    """
    runs = runs_of(workspace, series)
    finished = [run.name for run in runs if latest_event(run).state == "finished"]
    for run in runs[:-keep]:
        if run.name not in (parent, *finished[-1:]):
            with suppress(InputError):  # Someone has resumed it, or deleted it first.
                delete(workspace, run.name)


def runs_of(workspace: Workspace, series: str) -> list[Run]:
    """The stored runs of the series, oldest first."""
    return [run for run in all_runs(workspace.store) if run.record.series == series]
