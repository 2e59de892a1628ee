"""Training on a schedule, as a Prefect deployment."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn

import httpx
import prefect
from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.deployments.runner import RunnerDeployment
from prefect.runtime import deployment as this_deployment
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType
from pydantic import BaseModel, ConfigDict

from replayflow.flows.server import variables
from replayflow.flows.training import own_new_run, training_flow, without_secrets
from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.config.settings import AnyConfig
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.prepare.create import dated_name
from replayflow.pipeline.runs.catalog import all_runs, delete
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.status import latest_event, settled_standing
from replayflow.pipeline.services.workspace import Workspace

PREVIOUS = "previous"

_SPEC_VARIABLE = "REPLAYFLOW_SERIES"
_QUERY_SECONDS = 2
_TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGHUP)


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
    """The user's own, for the simulator: Prefect's processes may have been given another."""

    def to_json(self) -> str:
        """Some defaults depend on the environment, so a setting that was left open stays open."""
        return self.model_dump_json(exclude_unset=True)


@flow(name="scheduled-training", persist_result=False)
def scheduled_flow(changes: dict[str, Any] | None = None) -> State[Any]:
    """Trains the next run of the series that `replayflow serve` was started for.

    Args:
        changes: Settings for this run alone, as in {"steps": 5000, "learn.lr": 0.0003}.
    """
    # A terminal signals this process too, but `serve` cancels it in good order, and a second
    # signal would break into the last checkpoint.
    for number in _TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    spec = SeriesSpec.model_validate_json(os.environ[_SPEC_VARIABLE])
    with (
        chdir(spec.folder),
        Workspace(create=True) as workspace,
        turn(workspace, spec.series) as ours,
    ):
        if not ours:
            return _skipped()
        with without_secrets():
            config = changed(spec.config, changes or {})
        config = with_previous(config, runs_of(workspace, spec.series))
        name = dated_name(workspace.store, spec.series)
        try:
            with ExitStack() as stack:
                with variables({"no_proxy": spec.no_proxy}):
                    owner = stack.enter_context(own_new_run(config, name, None, spec.series))
                return training_flow(config, name, owner=owner, return_state=True)  # type: ignore[return-value]
        finally:
            if spec.keep is not None:
                prune(workspace, spec.series, spec.keep, spec.config.from_run)
            with suppress(httpx.HTTPError):  # The run's outcome does not depend on Prefect.
                skip_overdue(this_deployment.id)


def deployment(series: str, cron: str | None, interval_seconds: float | None) -> RunnerDeployment:
    try:
        return RunnerDeployment.from_flow(
            scheduled_flow,
            name=series,
            cron=cron,
            interval=interval_seconds,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except (ValueError, OverflowError):
        if cron is None:
            raise InputError(f"--interval takes seconds; got {interval_seconds}.") from None
        raise InputError(f"--cron takes five fields, as in '0 2 * * *'; got {cron!r}.") from None


def serve(workspace: Workspace, spec: SeriesSpec, served: RunnerDeployment) -> NoReturn:
    """Runs the deployment's flow runs until interrupted, and then stops the one under way."""
    os.environ[_SPEC_VARIABLE] = spec.to_json()
    os.environ["REPLAYFLOW_HOME"] = str(workspace.home)
    if workspace.own_url is not None:
        os.environ["REPLAYFLOW_REDIS_URL"] = workspace.own_url
    # Only on SIGTERM does Prefect cancel a flow run and wait for it.
    for number in _TERMINAL_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    with suppress(SystemExit):
        # One at a time: even a run that is only skipped would take a process seconds to start.
        prefect.serve(served, limit=1, print_starting_message=False, query_seconds=_QUERY_SECONDS)
    raise KeyboardInterrupt


def skip_overdue(deployment_id: str | None) -> None:
    """Drops what the schedule added during a run. A run that was asked for by hand stays."""
    overdue = {
        "deployment_id": {"any_": [deployment_id]},
        "state": {"type": {"any_": ["SCHEDULED"]}},
        "tags": {"all_": ["auto-scheduled"]},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    with get_client(sync_client=True) as client:
        while found := client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(overdue)):
            for flow_run in found:
                client.set_flow_run_state(flow_run.id, _skipped(), force=True)


def _skipped() -> State[Any]:
    return Cancelled(name="Skipped", message="The run before it was still going.")


@contextmanager
def turn(workspace: Workspace, series: str) -> Iterator[bool]:
    """Whether the series may start a run. If so, no other starts until the block ends.

    The lock holds against a run that outlived its `serve`, and unlike a slot of Prefect's it is
    freed at once when its process is killed. Redis knows of a run that was resumed by hand.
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
    """A second `serve` of one name would replace the first's schedule, and prune its runs."""
    with (workspace.folder("series") / f"{series}.served").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{series!r} is being served already. Name another with --run."
            ) from None
        yield


def with_previous(config: AnyConfig, earlier: list[Run]) -> AnyConfig:
    """Puts the newest run that can be gone on from in the place of `--from previous`."""
    if config.from_run != PREVIOUS:
        return config
    for run in reversed(earlier):
        if run.record.ready and run.store.call("EXISTS", run.keys.checkpoint):
            # The file's rows went into the first run, and have been handed down since.
            return changed(config, {"from_run": run.name, "preload": None})
    return changed(config, {"from_run": None, "fresh_replay": False})


def prune(workspace: Workspace, series: str, keep: int, source: str | None = None) -> None:
    """Spares the run that the series starts from, and the newest finished one, which a string of
    failures would push out."""
    runs = runs_of(workspace, series)
    finished = [run.name for run in runs if latest_event(run).state == "finished"]
    for run in runs[:-keep]:
        if run.name not in (source, *finished[-1:]):
            with suppress(InputError):  # Someone has resumed it, or deleted it first.
                delete(workspace, run.name)


def runs_of(workspace: Workspace, series: str) -> list[Run]:
    """Oldest first."""
    return [run for run in all_runs(workspace.store) if run.record.series == series]
