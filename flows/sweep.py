"""The flow `sweep`, in the sweep's owner. Each of its runs is a `training` subflow there."""

import threading
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

from prefect import flow, get_client
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from replayflow.flows.ownership import in_background
from replayflow.flows.roles import is_cancel
from replayflow.flows.watcher import POLL_SECONDS, mark_lost_flow_runs
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.runs.status import latest_event


def conduct_as_flow(sweep: Run, loop: Callable[[], None]) -> None:
    """Calls the conductor's `loop` in a flow run, whose final state is the sweep's outcome.

    Raises only if the flow run has ended without the sweep's last event.
    """

    @flow(name="sweep", flow_run_name=sweep.name, persist_result=False)
    def conduct() -> State[None] | None:
        left = threading.Event()
        in_background(lambda: _watch(sweep, UUID(flow_run.id), left))
        try:
            loop()
        finally:
            left.set()
        event = latest_event(sweep)
        if event.state == "failed":
            return Failed(message=event.error)
        return Cancelled(message="Stopped with checkpoints.") if event.state == "stopped" else None

    state = conduct(return_state=True)
    if not latest_event(sweep).ended:
        state.result()


def _watch(sweep: Run, flow_run_id: UUID, left: threading.Event) -> None:
    """Marks a lost owner's flow runs as crashed, then stops the sweep if its own is cancelled.

    Errors are ignored, so that the sweep goes on while Prefect's server is away.
    """
    with suppress(Exception):
        lost = sweep.state().flow_run
        sweep.update(RunState(flow_run=str(flow_run_id)))
        if lost is not None:
            mark_lost_flow_runs(UUID(lost))
    while not left.wait(POLL_SECONDS):
        with suppress(Exception), get_client(sync_client=True) as client:
            if is_cancel(client.read_flow_run(flow_run_id).state):
                sweep.stop()
