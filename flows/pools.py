"""Has Prefect's workers run a role on a work pool."""

import time
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling
from prefect.types.entrypoint import EntrypointType

from flows.roles import collector_flow, learner_flow
from flows.stage import stage_of
from pipeline.errors import InputError
from pipeline.runs import workers
from pipeline.runs.run import Run
from pipeline.runs.status import Poller
from pipeline.runs.workers import RoleName, WorkerId

_POLL_SECONDS = 1
# How much a silent poll counts. A worker may need long to pull an image, but not for ever.
_SILENCE = {"RUNNING": 1.0, "PENDING": 0.1}


def require_pool(pool: str) -> None:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool named {pool!r}. "
                f"Make it with `prefect work-pool create {pool} --type process`."
            ) from None


def deploy(role: RoleName, pool: str) -> UUID:
    return deployment_on(pool, learner_flow if role == "learner" else collector_flow)


def deployment_on(pool: str, flow: Flow[..., Any]) -> UUID:
    """The deployment `FLOW/POOL`. One that exists is kept, with the job variables it was given.

    Workers import the flow from their own replayflow, so no code travels.
    """
    require_pool(pool)
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{flow.name}/{pool}")
        if found.work_pool_name == pool:
            return found.id
    deployment = RunnerDeployment.from_flow(
        flow, name=pool, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH
    )
    return deployment.apply()  # type: ignore[return-value]


def keep_placed(run: Run, post: WorkerId, deployment: UUID) -> None:
    """The flow on the pool restarts its own process. This replaces a flow that itself is lost."""
    workers.log(run, post, ["Waiting for a worker of its pool."])
    for _ in range(run.config.recovery.max_restarts + 1):
        flow_run = run_deployment(deployment, parameters=_parameters(run, post), timeout=0)
        assert isinstance(flow_run, FlowRun)
        fault = _wait(run, post, flow_run.id)
        _withdraw(flow_run.id, lost=fault is not None)
        if fault is None or run.signals().halted:
            return
        workers.log(run, post, [fault])
        workers.count_restart(run, post)
    run.fail(f"{post} keeps failing on its work pool. The last time: {fault}")


def _parameters(run: Run, post: WorkerId) -> dict[str, Any]:
    parameters: dict[str, Any] = {"run": run.name, "term": run.term}
    if post.role == "collector":
        parameters["number"] = post.number
    stage = stage_of(run.name)
    if stage is not None and stage.workspace.embedded is not None:
        parameters["home"] = str(stage.workspace.home)  # So a worker on this machine needs no URL.
    return parameters


def _wait(run: Run, post: WorkerId, flow_run_id: UUID) -> str | None:
    """Returns what went wrong with the flow run, or None once it is needed no more."""
    # Polls are counted, not seconds, so that time spent waiting for Redis is not held against it.
    silent_polls, silence, heard = 0.0, 0.0, False
    poller = Poller(run)
    with get_client(sync_client=True) as client:
        while (event := poller.read()) is None or not event.ended:
            with suppress(httpx.HTTPError):  # Training goes on while Prefect's server is away.
                state = client.read_flow_run(flow_run_id).state
                if state is not None and state.is_final():
                    return None if state.is_completed() else f"{state.name}: {state.message}"
                silence = _SILENCE.get(state.type.value, 0) if state is not None else 0
            # Prefect does not notice a machine that vanishes, but its heartbeats in Redis end.
            if any(worker.name == str(post) for worker in workers.live_workers(run)):
                silent_polls, heard = 0, True
            else:
                silent_polls += max(silence, heard)
                if silent_polls * _POLL_SECONDS > run.config.recovery.hang_seconds:
                    return "Its machine has gone silent."
            time.sleep(_POLL_SECONDS)
    return None


def _withdraw(flow_run_id: UUID, lost: bool) -> None:
    """Keeps a flow run from starting after its run, or from coming back beside its replacement."""
    with get_client(sync_client=True) as client, suppress(httpx.HTTPError):
        state = client.read_flow_run(flow_run_id).state
        if state is not None and state.is_scheduled():
            client.set_flow_run_state(flow_run_id, Cancelled(message="Its run ended first."))
        elif state is not None and lost and not state.is_final():
            client.set_flow_run_state(flow_run_id, Cancelling(message="Another has its post."))
