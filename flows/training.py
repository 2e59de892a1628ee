"""The flow that trains a run, whoever has asked for it."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any
from uuid import UUID

from prefect.exceptions import Abort
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled
from pydantic.json_schema import SkipJsonSchema

from replayflow.flows.launch.starting import Ownership, in_background
from replayflow.flows.pools import pool_of, require_pools, require_reachable_redis
from replayflow.flows.reporting import report
from replayflow.flows.roles import as_subflow, keep_running
from replayflow.flows.server.client import RedactingFlow
from replayflow.flows.watcher import Watcher
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, RunFailedError, StoreError, SupersededError
from replayflow.pipeline.prepare.create import check_preload, create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.processes.starters import new_starter
from replayflow.pipeline.processes.supervisor import Supervisor
from replayflow.pipeline.progress.events import Result
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import explain
from replayflow.pipeline.runs.state import RunState
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.store.passwords import redact

_TURN_SECONDS = 2
_LOOK_SECONDS = 0.1


def _run_name() -> str:
    return str(flow_run.parameters.get("run") or flow_run.name)


@partial(RedactingFlow, name="training", flow_run_name=_run_name, persist_result=False)
def training_flow(
    config: Config,
    run: str | None = None,
    home: str | None = None,
    owner: SkipJsonSchema[Any] = None,
) -> Result:
    """Trains one run to its end, with a subflow for each collector, the learner and reporting.

    Redis is `REPLAYFLOW_REDIS_URL`, or else the embedded server of `home`. Raises
    `RunFailedError` if the run fails. `owner` is internal: it stands for a run that is stored.
    """
    with ExitStack() as stack:
        owner = owner or stack.enter_context(own_new_run(config, run, home))
        watcher = Watcher(owner.workspace, owner.lease.run, UUID(flow_run.id))
        _train(owner, watcher)
    event = owner.lease.last_event
    if event.state == "failed":
        raise RunFailedError(f"{event.run} failed: {event.error}", [event.result])
    return Cancelled(message="Stopped with a checkpoint.") if watcher.cancelled else event.result  # type: ignore[return-value]


@contextmanager
def own_new_run(
    config: Config, name: str | None, home: str | None, series: str | None = None
) -> Iterator[Ownership]:
    """Checks and stores a run, and owns it for the length of the block."""
    with closing(new_starter()) as starter:
        with without_secrets():
            record = plan(config, check_name(name) if name else "")
            check_preload(record)
        require_pools(config)
        require_reachable_redis(config, None)
        with Workspace(home=home, create=True) as workspace:
            with without_secrets():
                run = create(workspace, record.model_copy(update={"series": series}))
            with Lease(run, workspace.home) as lease, closing(starter):
                yield Ownership(workspace, lease, starter)


@contextmanager
def without_secrets() -> Iterator[None]:
    """Redacts a refusal and drops its causes, since Prefect stores both and they quote settings."""
    try:
        yield
    except InputError as error:
        raise InputError(explain(error)) from None


def _train(owner: Ownership, watcher: Watcher) -> None:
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
            owner.lease.declare_end()
            deadline = time.monotonic() + owner.bookkeeping_seconds
            for subflow in subflows:
                subflow.join(max(deadline - time.monotonic(), 0))
        finally:
            watcher.leave.set()
        watching.join(max(deadline - time.monotonic(), 0))


def _supervise(supervisor: Supervisor) -> None:
    """Only the supervisor knows how its role fared: a subflow also raises when Prefect is away."""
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
    run = lease.run
    for supervisor in supervisors:
        while _is_needed(supervisor) and not supervisor.settled.wait(_LOOK_SECONDS):
            _check(lease, supervisors)
    # Of the roles that run elsewhere, only Redis knows.
    while (
        not _check(lease, supervisors) and run.config.learn.pool and not run.signals().learner_done
    ):
        time.sleep(_LOOK_SECONDS)
    deadline = time.monotonic() + run.config.recovery.hang_seconds
    while workers.live_workers(run) and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)


def _check(lease: Lease, supervisors: list[Supervisor]) -> bool:
    """Returns whether the run is halted. Redis may have refused a supervisor's error before."""
    lease.check()
    run = lease.run
    if errors := [each.error for each in supervisors if each.error is not None]:
        run.fail(errors[0])
    has_left = any(each.worker.role == "learner" and each.settled.is_set() for each in supervisors)
    if has_left and not ((signals := run.signals()).learner_done or signals.halted):
        run.fail("Redis has lost the learner's last writes, as in a failover. Resume the run.")
    return run.signals().halted


def _page() -> str:
    """Empty where Prefect has no page, as with its temporary server."""
    site = get_current_settings().ui_url
    return redact(f"{site.rstrip('/')}/runs/flow-run/{flow_run.id}") if site else ""
