"""Has Prefect's workers run a role on a work pool."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments import run_deployment
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling
from prefect.types.entrypoint import EntrypointType

from flows.roles import REPLACED, collector_flow, is_users_cancel, learner_flow
from pipeline.config import Config
from pipeline.errors import InputError
from pipeline.processes.supervisor import crashes_in_a_row
from pipeline.runs import workers
from pipeline.runs.run import Run
from pipeline.runs.workers import RoleName, WorkerId
from pipeline.services.workspace import Workspace

# How much silence counts in each state. A worker may need long to pull an image, but not for ever.
_SILENCE = {"RUNNING": 1.0, "PENDING": 0.1}


def pool_of(config: Config, role: RoleName) -> str | None:
    return {"learner": config.learn.pool, "collector": config.collect.pool}.get(role)


def require_pools(config: Config) -> None:
    for pool in filter(None, (config.learn.pool, config.collect.pool)):
        _require_pool(pool)


def _require_pool(pool: str) -> None:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            raise InputError(
                f"There is no work pool named {pool!r}. "
                f"Make it with `prefect work-pool create {pool} --type process`."
            ) from None


def deployment_on(pool: str, flow: Flow[..., Any]) -> UUID:
    """The deployment `FLOW/POOL`. One that exists is kept, with the job variables it was given.

    Workers import the flow from their own replayflow, so no code travels.
    """
    _require_pool(pool)
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        found = client.read_deployment_by_name(f"{flow.name}/{pool}")
        if found.work_pool_name == pool:
            return found.id
    deployment = RunnerDeployment.from_flow(
        flow, name=pool, work_pool_name=pool, entrypoint_type=EntrypointType.MODULE_PATH
    )
    return deployment.apply()  # type: ignore[return-value]


class PooledWorker:
    """The flow run on the pool restarts its own process. This replaces a flow run that is lost.

    Time is counted in looks, so that none passes while Redis, Prefect or this machine is away.
    """

    def __init__(self, workspace: Workspace, run: Run, worker: WorkerId) -> None:
        self._run, self.id = run, worker
        self._parameters: dict[str, Any] = {"run": run.name, "term": run.term}
        if worker.role == "collector":
            self._parameters["number"] = worker.number
        if workspace.embedded is not None:  # So a worker on this machine needs no URL.
            self._parameters["home"] = str(workspace.home)
        self._flow_run_id: UUID | None = None
        self._losses, self._healthy_seconds, self._silent_seconds = 0, 0.0, 0.0
        self.replaced: set[UUID] = set()

    def tend(self, flow_runs: dict[UUID, FlowRun], is_alive: bool, seconds: float) -> None:
        """`is_alive` says whether Redis hears its process, and `seconds` is the time of a look."""
        if self._flow_run_id is not None:
            flow_run = flow_runs.get(self._flow_run_id)
            fault = self._fault(flow_run, is_alive, seconds)
            if fault is None or self._run.signals().halted:
                return
            if flow_run is not None and flow_run.state and not flow_run.state.is_final():
                # So that it cannot come back beside its replacement.
                with get_client(sync_client=True) as client:
                    client.set_flow_run_state(flow_run.id, Cancelling(message=REPLACED))
            self._give_up_on(self._flow_run_id, fault)
        if not (self._run.signals().halted or workers.is_retired(self._run, str(self.id))):
            self._place()

    def _place(self) -> None:
        pool, role = pool_of(self._run.config, self.id.role), self.id.role
        flow_run = run_deployment(
            deployment_on(str(pool), learner_flow if role == "learner" else collector_flow),
            parameters=self._parameters,
            flow_run_name=f"{self._run.name}-{self.id}",
            # A request whose answer was lost is made again, and must not give a second flow run.
            idempotency_key=f"{self._run.id}-{self._run.term}-{self.id}-{len(self.replaced)}",
            timeout=0,
        )
        assert isinstance(flow_run, FlowRun)
        self._flow_run_id, self._healthy_seconds, self._silent_seconds = flow_run.id, 0, 0
        workers.log(self._run, self.id, ["Waiting for a worker of its pool."])

    def _fault(self, flow_run: FlowRun | None, is_alive: bool, seconds: float) -> str | None:
        state = None if flow_run is None else flow_run.state
        if state is not None and (state.is_completed() or is_users_cancel(state)):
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
        self.replaced.add(flow_run_id)
        self._flow_run_id = None
        self._losses = crashes_in_a_row(self._losses, self._healthy_seconds)
        workers.log(self._run, self.id, [fault])
        if self._losses > self._run.config.recovery.max_restarts:
            self._run.fail(f"{self.id} keeps failing on its work pool. The last time: {fault}")
        else:
            workers.count_restart(self._run, self.id)
