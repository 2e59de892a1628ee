"""The flow `scheduled-training`. Each of its runs is a process that `serve` has started."""

import os
import signal
from contextlib import chdir, suppress
from datetime import UTC, datetime
from typing import Any

import httpx
from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.runtime import deployment as this_deployment
from prefect.states import Cancelled

from replayflow.flows.ownership import Ownership
from replayflow.flows.schedules.series import (
    SPEC_VARIABLE,
    TERMINAL_SIGNALS,
    SeriesSpec,
    prune,
    runs_of,
    turn,
    with_previous,
)
from replayflow.flows.training import train_new_run, training_flow, without_secrets
from replayflow.pipeline.config import changed
from replayflow.pipeline.prepare.create import dated_name
from replayflow.pipeline.services.workspace import Workspace


@flow(name="scheduled-training", persist_result=False)
def scheduled_flow(changes: dict[str, Any] | None = None) -> State[Any]:
    """Trains the next run of the series that `replayflow serve` was started for.

    Args:
        changes: Settings for this run alone, as in {"steps": 5000, "learn.lr": 0.0003}.
    """
    # A terminal signals this process too, but `serve` cancels it in good order, and a second
    # signal would break into the last checkpoint.
    for number in TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    spec = SeriesSpec.model_validate_json(os.environ[SPEC_VARIABLE])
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

        def train(owner: Ownership) -> State[Any]:
            return training_flow(config, name, owner=owner, return_state=True)  # type: ignore[return-value]

        try:
            own_proxy = {"no_proxy": spec.no_proxy}
            return train_new_run(config, name, None, train, spec.series, own_proxy)
        finally:
            if spec.keep is not None:
                prune(workspace, spec.series, spec.keep, spec.config.from_run)
            with suppress(httpx.HTTPError):  # The run's outcome does not depend on Prefect.
                skip_overdue(this_deployment.id)


def skip_overdue(deployment_id: str | None) -> None:
    """Skips the flow runs that fell due during this one. Those that were started by hand stay."""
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
