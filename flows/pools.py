"""Has Prefect's workers run a role on a work pool."""

import time
from contextlib import suppress
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from flows.roles import collector_flow, learner_flow
from pipeline.errors import InputError
from pipeline.runs import workers
from pipeline.runs.run import Run
from pipeline.runs.status import latest_event
from pipeline.runs.workers import Post, RoleName

_POLL_SECONDS = 1


def deploy(role: RoleName, pool: str) -> UUID:
    """The role's deployment on `pool`. Workers import the flow from their own replayflow."""
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool named {pool!r}. "
                f"Make it with `prefect work-pool create {pool} --type process`."
            ) from None
    deployment = RunnerDeployment.from_flow(
        learner_flow if role == "learner" else collector_flow,
        name=pool,
        work_pool_name=pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    return deployment.apply()  # type: ignore[return-value]


def keep_placed(run: Run, post: Post, deployment: UUID) -> None:
    """The flow on the pool restarts its own process. This replaces a flow that itself is lost."""
    parameters = {"run": run.name, "term": run.term}
    if post.role == "collector":
        parameters["number"] = post.number
    workers.log(run, post, ["Waiting for a worker of its pool."])
    for _ in range(run.config.recovery.max_restarts + 1):
        flow_run = run_deployment(deployment, parameters=parameters, timeout=0)
        assert isinstance(flow_run, FlowRun)
        fault = _wait(run, post, flow_run.id)
        if fault is None or run.signals().halted:
            return
        workers.log(run, post, [fault])
        workers.count_restart(run, post)
    run.fail(f"{post} keeps failing on its work pool. The last time: {fault}")


def _wait(run: Run, post: Post, flow_run_id: UUID) -> str | None:
    """Returns what went wrong with the flow run, or None once it is needed no more."""
    seen: float | None = None
    with get_client(sync_client=True) as client:
        while not latest_event(run).ended:
            with suppress(httpx.HTTPError):  # Training goes on while Prefect's server is away.
                state = client.read_flow_run(flow_run_id).state
                if state is not None and state.is_final():
                    return None if state.is_completed() else f"{state.name}: {state.message}"
            # Prefect does not notice a machine that vanishes, but its heartbeats in Redis end.
            if any(worker.name == str(post) for worker in workers.live_workers(run)):
                seen = time.monotonic()
            elif seen and time.monotonic() - seen > run.config.recovery.hang_seconds:
                return "Its machine has gone silent."
            time.sleep(_POLL_SECONDS)
    return None
