"""The flow `training`, which keeps one run's roles at work. It runs where the run's owner is.

An owner's process calls it for a run that is stored already. When a user's flow or a deployment
calls it, the flow's own process checks, stores and owns the run.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar
from uuid import UUID

from prefect.client.schemas.objects import State
from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled
from pydantic.json_schema import SkipJsonSchema

from replayflow.flows.ownership import Ownership, in_background
from replayflow.flows.pools import pool_of, require_usable_pools
from replayflow.flows.reporting import report
from replayflow.flows.roles import as_subflow, keep_running
from replayflow.flows.server import variables
from replayflow.flows.server.client import RedactingFlow
from replayflow.flows.watcher import Watcher
from replayflow.pipeline.batches.owning import Driver, own
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, RunFailedError, StoreError, SupersededError
from replayflow.pipeline.prepare.create import check_preload, create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.processes.starters import Starter, new_starter
from replayflow.pipeline.processes.supervisor import Supervisor
from replayflow.pipeline.progress.events import Event, Result
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import explain
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.store.passwords import redact

T = TypeVar("T")

_TURN_SECONDS = 2
_POLL_SECONDS = 0.1


def _run_name() -> str:
    return str(flow_run.parameters.get("run") or flow_run.name)


@partial(RedactingFlow, name="training", flow_run_name=_run_name, persist_result=False)
def training_flow(
    config: Config,
    run: str | None = None,
    home: str | None = None,
    owner: SkipJsonSchema[Any] = None,
) -> Result:
    """Trains one run to its end as a Prefect flow, and returns its result.

    Call it from a flow of your own. It has a subflow for each collector, the learner and reporting,
    and raises `RunFailedError` if the run fails.

    Args:
        config: The settings, from `Config.load`.
        run: The run's name. The default is the environment's name with the date and time.
        home: The home folder, whose embedded Redis is used unless `REPLAYFLOW_REDIS_URL` is set.
        owner: Leave it out. replayflow passes it for a run that is stored already.
    """
    return _train(owner) if owner else train_new_run(config, run, home, _train)


def train_as_flow(owner: Ownership) -> State[Any]:
    """Calls `training_flow` for a run that this process owns already."""
    run = owner.lease.run
    return training_flow(run.config, run.name, owner=owner, return_state=True)  # type: ignore[return-value]


def train_new_run(
    config: Config,
    name: str | None,
    home: str | None,
    train: Callable[[Ownership], T],
    series: str | None = None,
    simulators_variables: Mapping[str, str | None] | None = None,
) -> T:
    """Checks, stores and owns a run in the process of a flow, and returns what `train` does.

    `simulators_variables` are environment variables for the checks and the roles alone.
    """
    with ExitStack() as stack:
        with variables(simulators_variables or {}):
            starter = stack.enter_context(closing(new_starter()))
            with without_secrets():
                record = plan(config, check_name(name) if name else "")
                check_preload(record)
            require_usable_pools(config, None)
            workspace = stack.enter_context(Workspace(home=home, create=True))
            with without_secrets():
                run = create(workspace, record.model_copy(update={"series": series}))
        own(run, driver := _InFlowDriver(workspace, starter, train))
    return driver.outcome


class _InFlowDriver(Driver, Generic[T]):
    """Trains on the calling thread, which is in a flow already, and so gets Prefect's signals."""

    outcome: T

    def __init__(
        self, workspace: Workspace, starter: Starter, train: Callable[[Ownership], T]
    ) -> None:
        super().__init__(workspace)
        self._starter, self._train = starter, train

    def train(self, lease: Lease) -> None:
        with closing(self._starter):  # No role is to outlive the lease.
            self.outcome = self._train(Ownership(self.workspace, lease, self._starter))


@contextmanager
def without_secrets() -> Iterator[None]:
    """Redacts a refusal and drops its causes, since Prefect stores both and they quote settings."""
    try:
        yield
    except InputError as error:
        raise InputError(explain(error)) from None


def _train(owner: Ownership) -> Result:
    """The body of the flow. A cancelled flow run returns Prefect's state in place of a result."""
    watcher = Watcher(owner.workspace, owner.lease.run, UUID(flow_run.id))
    event = _run_roles(owner, watcher)
    if event.state == "failed":
        raise RunFailedError(f"{event.run} failed: {event.error}", event.all_results)
    return Cancelled(message="Stopped with a checkpoint.") if watcher.cancelled else event.result  # type: ignore[return-value]


def _run_roles(owner: Ownership, watcher: Watcher) -> Event:
    """Starts the roles that run here, waits for all roles, and publishes the run's last event."""
    owner.flow_begun.set()
    run, subflows = owner.lease.run, list[threading.Thread]()
    here = [each for each in workers.planned(run.record) if not pool_of(run.config, each.role)]
    here.sort(key=lambda worker: worker.role == "collector")
    supervisors = [Supervisor(run, worker, owner.starter) for worker in here]
    watching = in_background(watcher.watch)
    try:
        run.update(RunState(page=_page(), flow_run=flow_run.id))
        for supervisor in supervisors:
            if _is_needed(supervisor):
                subflows.append(in_background(partial(_supervise, supervisor)))
                # Subflows made at once fight over SQLite's lock, and a loser backs off for seconds.
                supervisor.begun.wait(_TURN_SECONDS)
        subflows.append(in_background(partial(_report, owner)))
        _wait_for_roles(owner.lease, supervisors)
    except BaseException as error:
        # Ctrl-C, SIGTERM and a pool's cancel arrive here, and still deserve a last checkpoint.
        with suppress(StoreError, SupersededError):
            owner.lease.check()
            run.fail(explain(error)) if isinstance(error, Exception) else run.stop()
            _wait_for_roles(owner.lease, supervisors)
        raise
    finally:
        for supervisor in supervisors:
            supervisor.dismissed.set()
        try:
            last_event = owner.lease.declare_end()
            deadline = time.monotonic() + owner.bookkeeping_seconds
            for subflow in subflows:
                subflow.join(max(deadline - time.monotonic(), 0))
        finally:
            watcher.leave.set()
        watching.join(max(deadline - time.monotonic(), 0))
    return last_event


def _supervise(supervisor: Supervisor) -> None:
    """Keeps one role running, in a subflow or, for the evaluator, in a task of this flow.

    An error fails the run only if the role's supervisor is not done yet. A subflow also raises
    when Prefect's server is away, although its role has ended well.
    """
    run, name = supervisor.run, str(supervisor.worker)
    try:
        if supervisor.worker.role == "evaluator":
            keep_running(supervisor)
            return
        with suppress(Abort):
            if (state := as_subflow(run, name, partial(keep_running, supervisor))).is_failed():
                state.result()
        if not supervisor.begun.is_set():  # It was cancelled while it was still pending.
            workers.retire(run, name)
            supervisor.settled.set()
    except BaseException as error:
        if not supervisor.settled.is_set():
            supervisor.give_up(f"Prefect could not run {name}: {explain(error)}")


def _report(owner: Ownership) -> None:
    run = owner.lease.run
    with suppress(Exception, Abort):  # Prefect has logged it, and the run does not depend on it.
        as_subflow(run, "reporting", partial(report, run, owner.workspace.home))


def _is_needed(supervisor: Supervisor) -> bool:
    """Whether the run has to wait for this worker."""
    if supervisor.settled.is_set():
        return False
    return supervisor.begun.is_set() or not supervisor.should_halt()


def _wait_for_roles(lease: Lease, supervisors: list[Supervisor]) -> None:
    """Waits for the roles that run here, and then for those on pools and other machines."""
    run = lease.run
    for supervisor in supervisors:
        while _is_needed(supervisor) and not supervisor.settled.wait(_POLL_SECONDS):
            _check(lease, supervisors)
    # Only Redis knows when the roles that run elsewhere are done.
    while (
        not _check(lease, supervisors) and run.config.learn.pool and not run.signals().learner_done
    ):
        time.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + run.config.recovery.hang_seconds
    while workers.live_workers(run) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _check(lease: Lease, supervisors: list[Supervisor]) -> bool:
    """Fails the run if a role has, and returns whether the run is halted.

    A supervisor's error is written again here, since Redis may have refused or lost it before.
    """
    lease.check()
    run = lease.run
    if errors := [each.error for each in supervisors if each.error is not None]:
        run.fail(errors[0])
    has_left = any(each.worker.role == "learner" and each.settled.is_set() for each in supervisors)
    if has_left and not ((signals := run.signals()).learner_done or signals.halted):
        run.fail("Redis has lost the learner's last writes, as in a failover. Resume the run.")
    return run.signals().halted


def _page() -> str:
    """The URL of this flow run's page, or "" if there is none, as on a temporary server."""
    site = get_current_settings().ui_url
    return redact(f"{site.rstrip('/')}/runs/flow-run/{flow_run.id}") if site else ""
