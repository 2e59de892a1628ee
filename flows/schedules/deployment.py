"""The part of `serve` that needs Prefect: the schedule's deployment, and the loop that runs it."""

import os
import signal
from contextlib import suppress
from typing import NoReturn

import prefect
from prefect import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from replayflow.flows.schedules.flow import scheduled_flow
from replayflow.flows.schedules.series import SPEC_VARIABLE, TERMINAL_SIGNALS, SeriesSpec
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.workspace import Workspace

_QUERY_SECONDS = 2


def deployment(series: str, cron: str | None, interval_seconds: float | None) -> RunnerDeployment:
    """The deployment `scheduled-training/SERIES`, not yet stored. Refuses a bad schedule."""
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
    os.environ[SPEC_VARIABLE] = spec.to_json()
    os.environ["REPLAYFLOW_HOME"] = str(workspace.home)
    if workspace.own_url is not None:
        os.environ["REPLAYFLOW_REDIS_URL"] = workspace.own_url
    # Serving replaces the entry point and the schedule of a deployment that exists, and would
    # empty its job variables too.
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        served.job_variables = client.read_deployment_by_name(served.full_name).job_variables or {}
    # Only on SIGTERM does Prefect cancel a flow run and wait for it.
    for number in TERMINAL_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    with suppress(SystemExit):
        # One at a time: even a run that is only skipped would take a process seconds to start.
        prefect.serve(served, limit=1, print_starting_message=False, query_seconds=_QUERY_SECONDS)
    raise KeyboardInterrupt
