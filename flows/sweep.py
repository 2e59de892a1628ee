"""The flow that conducts a sweep. Each of its runs is a `training` subflow, in the same process."""

import threading
from contextlib import suppress
from uuid import UUID

from prefect import flow, get_client
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from replayflow.flows.launch.starting import Ownership, in_background, run_flow
from replayflow.flows.roles import is_cancel
from replayflow.flows.server.client import flush_records
from replayflow.flows.training import training_flow
from replayflow.flows.watcher import POLL_SECONDS, mark_lost_flow_runs
from replayflow.pipeline.batches.search import conduct_sweep
from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.processes.starters import Starter
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.services.workspace import Workspace


class _Subflow:
    """Owns one run. The runs share a fork server, so none of them has to load torch."""

    def __init__(self, workspace: Workspace, run: Run, starter: Starter) -> None:
        def own() -> None:
            with suppress(StoreError, SupersededError), Lease(run, workspace.home) as lease:
                owner = Ownership(workspace, lease, starter)
                run_flow(
                    owner,
                    lambda: training_flow(run.config, run.name, owner=owner, return_state=True),
                )

        self.is_alive = in_background(own).is_alive

    def kill(self) -> None:
        """A thread cannot be frozen apart from the process that would kill it."""


def sweep_flow(workspace: Workspace, sweep: Run, starter: Starter) -> None:
    @flow(name="sweep", flow_run_name=sweep.name, persist_result=False)
    def conduct() -> State[None] | None:
        left = threading.Event()
        in_background(lambda: _watch(sweep, UUID(flow_run.id), left))
        try:
            conduct_sweep(workspace, sweep, lambda run: _Subflow(workspace, run, starter))
        finally:
            left.set()
        event = latest_event(sweep)
        if event.state == "failed":
            return Failed(message=event.error)
        return Cancelled(message="Stopped with checkpoints.") if event.state == "stopped" else None

    state = conduct(return_state=True)
    if not latest_event(sweep).ended:
        state.result()
    flush_records()


def _watch(sweep: Run, flow_run_id: UUID, left: threading.Event) -> None:
    """Cancelling the flow run stops the sweep. It goes on while Prefect's server is away."""
    with suppress(Exception):
        lost = sweep.state().flow_run
        sweep.update(RunState(flow_run=str(flow_run_id)))
        if lost is not None:
            mark_lost_flow_runs(UUID(lost))
    while not left.wait(POLL_SECONDS):
        with suppress(Exception), get_client(sync_client=True) as client:
            if is_cancel(client.read_flow_run(flow_run_id).state):
                sweep.stop()
