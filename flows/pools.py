"""The owner's side of work pools: it deploys the roles' flows, and keeps their runs going."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.objects import FlowRun, WorkPool
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling
from prefect.types.entrypoint import EntrypointType

from replayflow.flows.containers import IMAGE, ContainerJob
from replayflow.flows.roles import collector_flow, is_cancel, learner_flow, mark_replaced
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.processes.supervisor import crashes_in_a_row
from replayflow.pipeline.runs import crashes, workers
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import RoleName, WorkerId
from replayflow.pipeline.services.workspace import Workspace, redis_url

# The weight of a role's silence in each state of its flow run. A pending one gets ten times as
# long, since its worker may be pulling an image. One that is only scheduled may wait for ever.
_SILENCE = {"RUNNING": 1.0, "PENDING": 0.1}
_FLOWS: dict[RoleName, Flow[..., Any]] = {"learner": learner_flow, "collector": collector_flow}


def pool_of(config: Config, role: RoleName) -> str | None:
    """The work pool that runs this role, or None if it runs beside the owner."""
    return {"learner": config.learn.pool, "collector": config.collect.pool}.get(role)


def require_usable_pools(config: Config, url: str | None) -> None:
    """Refuses a pool that does not exist, or whose jobs cannot reach the run's Redis.

    `url` is as `Workspace` takes it.
    """
    for role, flow in _FLOWS.items():
        if pool := pool_of(config, role):
            _job_on(pool, flow).require_reachable(redis_url(url))


def _require_pool(pool: str) -> WorkPool:
    with get_client(sync_client=True) as client:
        try:
            return client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool named {pool!r}. "
                f"Make it with `prefect work-pool create {pool} --type process`."
            ) from None


def _find_deployment(pool: str, flow: Flow[..., Any]) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{flow.name}/{pool}")
        if found.work_pool_name == pool:
            return found
    return None


def _job_on(pool: str, flow: Flow[..., Any]) -> ContainerJob:
    found = _find_deployment(pool, flow)
    return ContainerJob(_require_pool(pool), found.job_variables if found else {})


def deployment_on(pool: str, flow: Flow[..., Any], url: str | None = None) -> UUID:
    """The id of the deployment `FLOW/POOL`, which is made if it is missing.

    One that exists keeps what the user has set on it. Workers import the flow from their own
    replayflow, so no code travels. A new deployment on a pool of containers is given the Redis at
    `url`, if there is one, so that it can be started by hand.
    """
    _require_pool(pool)
    if found := _find_deployment(pool, flow):
        _upgrade_entry_point(found, flow)
        return found.id
    deployment = RunnerDeployment.from_flow(
        flow,
        name=pool,
        work_pool_name=pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
        job_variables=_job_on(pool, flow).variables(url) if url else None,
    )
    return deployment.apply()  # type: ignore[return-value]


def _upgrade_entry_point(deployment: DeploymentResponse, flow: Flow[..., Any]) -> None:
    """Renames the entry point of a deployment from when `flows` was a top-level package.

    That name now imports nothing, or a project's own `flows`. Any other entry point is the user's.
    """
    current = f"{flow.fn.__module__}.{flow.fn.__name__}"
    if deployment.entrypoint == current.removeprefix("replayflow."):
        with get_client(sync_client=True) as client:
            client.update_deployment(deployment.id, DeploymentUpdate(entrypoint=current))


class PooledWorker:
    """Keeps one collector or learner on its pool, by replacing a flow run of it that is lost.

    The flow run itself restarts a process that dies. Time is counted in calls of `tend` and not by
    the clock, so that none passes while Redis, Prefect or this machine is away.
    """

    def __init__(self, workspace: Workspace, run: Run, worker: WorkerId) -> None:
        self._workspace, self._run, self.id = workspace, run, worker
        self._parameters: dict[str, Any] = {"run": run.name, "term": run.term}
        if worker.role == "collector":
            self._parameters["number"] = worker.number
        if workspace.embedded is not None:  # So a worker on this machine needs no URL.
            self._parameters["home"] = str(workspace.home)
        self._flow_run_id: UUID | None = None
        self._losses, self._healthy_seconds, self._silent_seconds = 0, 0.0, 0.0
        self.replaced: set[UUID] = set()

    def tend(self, flow_runs: dict[UUID, FlowRun], is_alive: bool, seconds: float) -> None:
        """Starts the worker's flow run, or replaces it if it is lost.

        `flow_runs` are the run's, `is_alive` says whether the worker's heartbeat reaches Redis,
        and `seconds` is the time between two calls.
        """
        if self._flow_run_id is not None:
            flow_run = flow_runs.get(self._flow_run_id)
            fault = self._fault(flow_run, is_alive, seconds)
            if fault is not None and not self._run.signals().halted:
                self._give_up_on(self._flow_run_id, fault)
        self._cancel_replaced(flow_runs)
        if self._flow_run_id is None and not (
            self._run.signals().halted or workers.is_retired(self._run, str(self.id))
        ):
            self._place()

    def _cancel_replaced(self, flow_runs: dict[UUID, FlowRun]) -> None:
        """Has the pool's worker end each replaced flow run, and free its place."""
        for flow_run_id in self.replaced & flow_runs.keys():
            state = flow_runs[flow_run_id].state
            if state is not None and not (state.is_final() or state.is_cancelling()):
                with get_client(sync_client=True) as client:
                    why = "Another flow run has taken its place."
                    client.set_flow_run_state(flow_run_id, Cancelling(message=why))

    def _place(self) -> None:
        """Creates a flow run for the worker, without waiting for the pool to start it."""
        pool, flow = str(pool_of(self._run.config, self.id.role)), _FLOWS[self.id.role]
        variables = _job_on(pool, flow).variables(self._workspace.own_url)
        flow_run = run_deployment(
            deployment_on(pool, flow),
            parameters=self._parameters,
            job_variables=variables,
            flow_run_name=f"{self._run.name}-{self.id}",
            # A request whose answer was lost is made again, and must not give a second flow run.
            idempotency_key=f"{self._run.id}-{self._run.term}-{self.id}-{len(self.replaced)}",
            timeout=0,
        )
        assert isinstance(flow_run, FlowRun)
        self._flow_run_id, self._healthy_seconds, self._silent_seconds = flow_run.id, 0, 0
        image = f" The pool names no image, so it gets {IMAGE!r}." if "image" in variables else ""
        workers.log(self._run, self.id, [f"Waiting for a worker of its pool.{image}"])

    def _fault(self, flow_run: FlowRun | None, is_alive: bool, seconds: float) -> str | None:
        """Why the flow run counts as lost, or None if it does not."""
        state = None if flow_run is None else flow_run.state
        if state is not None and (state.is_completed() or is_cancel(state)):
            return None
        if state is not None and state.is_final():
            return f"{state.name}: {state.message}"
        if is_alive:
            self._healthy_seconds, self._silent_seconds = self._healthy_seconds + seconds, 0
            return None
        if state is None:
            return "Its flow run was deleted."
        weight = 1 if self._healthy_seconds else _SILENCE.get(state.type.value, 0)
        self._silent_seconds += weight * seconds
        if self._silent_seconds > self._run.config.recovery.hang_seconds:
            return "Its machine has gone silent."
        return None

    def _give_up_on(self, flow_run_id: UUID, fault: str) -> None:
        """Counts a crash and leaves the worker to be placed anew, or fails the run after many."""
        mark_replaced(self._run, flow_run_id)
        self.replaced.add(flow_run_id)
        self._flow_run_id = None
        self._losses = crashes_in_a_row(self._losses, self._healthy_seconds)
        workers.log(self._run, self.id, [fault])
        crashes.count_crash(self._run, self.id, fault)
        if self._losses > self._run.config.recovery.max_restarts:
            self._run.fail(f"{self.id} keeps failing on its work pool. The last time: {fault}")
        else:
            workers.count_restart(self._run, self.id)
