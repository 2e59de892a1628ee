"""The collector and learner flows. Each holds one task, which is retried when its process dies.

In the owner's process they are subflows of `training`, made by `as_subflow`. On a work pool they
are `collector_flow` and `learner_flow`, which can be started by hand too. Those find Redis through
the worker's `REPLAYFLOW_REDIS_URL`, and the user's files in the folder that the run was started in,
or else in `REPLAYFLOW_FOLDER`.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled

from replayflow.pipeline.config.references import relocations
from replayflow.pipeline.errors import RunFailedError, StoreError, SupersededError
from replayflow.pipeline.processes.joining import require_joinable
from replayflow.pipeline.processes.starters import new_starter
from replayflow.pipeline.processes.supervisor import RoleCrashedError, Supervisor
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import RoleName, WorkerId
from replayflow.pipeline.services.workspace import Workspace

_POLL_SECONDS = 1


def _crashed(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, RoleCrashedError)


# The supervisor bounds the restarts and pauses between them, since its count starts again after a
# spell of health and Prefect's does not.
@task(retries=10**9, retry_condition_fn=_crashed, cache_policy=NO_CACHE, persist_result=False)
def run_process(supervisor: Supervisor) -> None:
    """Runs one process of a role to its end. Prefect retries the task if that has crashed."""
    supervisor.attempt()
    if supervisor.error is not None:
        raise RunFailedError(supervisor.error)


def keep_running(supervisor: Supervisor) -> None:
    """Runs a role, with its restarts, as a task that has the worker's name."""
    run_process.with_options(name=str(supervisor.worker))(supervisor)


def as_subflow(run: Run, name: str, work: Callable[[], None]) -> State[Any]:
    """Runs `work` here as the subflow RUN-NAME. It has no parameters for Prefect to store."""

    def subflow() -> State[Any] | None:
        work()
        return Cancelled() if workers.is_retired(run, name) else None

    named = flow(
        name=name.partition("-")[0],
        flow_run_name=f"{run.name}-{name}",
        persist_result=False,
        validate_parameters=False,
    )
    return named(subflow)(return_state=True)


def is_cancel(state: State[Any] | None) -> bool:
    """Whether a flow run in this state is being cancelled, or has been."""
    return state is not None and (state.is_cancelling() or state.is_cancelled())


def mark_replaced(run: Run, flow_run_id: UUID) -> None:
    """Records that a flow run on a pool no longer stands for its worker.

    The owner does this before it cancels that flow run. Prefect's state cannot tell such a cancel
    from a user's, since Prefect rewrites its message.
    """
    run.mark("replaced", str(flow_run_id), 1)


def _is_replaced(run: Run, flow_run_id: str) -> bool:
    return run.marks("replaced", flow_run_id) != [None]


@contextmanager
def _dismissed_once_replaced(supervisor: Supervisor, flow_run_id: str) -> Iterator[None]:
    """Ends the role of a machine that wakes after it was replaced, whatever Prefect tells it."""

    def watch() -> None:
        with suppress(StoreError, SupersededError):  # The supervisor meets the same error.
            while not supervisor.dismissed.wait(_POLL_SECONDS):
                if _is_replaced(supervisor.run, flow_run_id):
                    supervisor.dismissed.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        supervisor.dismissed.set()


def _collector_name() -> str:
    number = flow_run.parameters.get("number")
    return f"{flow_run.parameters['run']}-collector-{'extra' if number is None else number}"


@flow(name="collector", flow_run_name=_collector_name, persist_result=False)
def collector_flow(
    run: str, number: int | None = None, term: int | None = None, home: str | None = None
) -> None:
    """Keeps one collector running until the run ends. Given only `run`, it joins as an extra."""
    _work_for(run, "collector", number, term, home)


@flow(name="learner", flow_run_name="{run}-learner", persist_result=False)
def learner_flow(run: str, term: int | None = None, home: str | None = None) -> None:
    """Keeps the learner running until the run ends. A second one is refused."""
    _work_for(run, "learner", 0, term, home)


def _work_for(
    name: str, role: RoleName, number: int | None, term: int | None, home: str | None
) -> None:
    """Supervises one role of the run `name` on this machine, until the run needs it no more.

    The run's owner gives its `term`, and a flow run that starts after that term does nothing. One
    that was started by hand has no term, and joins the run.
    """
    own_id = str(flow_run.id)
    with closing(new_starter()) as starter, Workspace(home=home) as workspace:
        run, is_joiner = Run.open(workspace.store, name), term is None
        workspace.store.wait_seconds = run.config.recovery.redis_wait_seconds
        if is_joiner:
            require_joinable(run)
        elif term != run.term or _is_replaced(run, own_id):
            return
        folder = Path(os.environ.get("REPLAYFLOW_FOLDER") or run.record.folder).resolve()
        changes = relocations(run.config, Path(run.record.folder), folder)
        extra = role == "collector" and (is_joiner or number is None)
        worker = workers.new_collector(run) if extra else WorkerId(role, number or 0)
        supervisor = Supervisor(run, worker, starter, is_joiner, changes, str(folder))
        with closing(supervisor), _dismissed_once_replaced(supervisor, own_id):
            try:
                keep_running(supervisor)
            except TerminationSignal:
                # A pool's worker acts on a cancel before the owner has seen it, and the process
                # has yet to send its last rows or write its checkpoint.
                with get_client(sync_client=True) as client:
                    state = client.read_flow_run(flow_run.id).state
                if is_cancel(state) and (extra or not is_joiner) and not _is_replaced(run, own_id):
                    workers.retire(run, str(worker))
                    supervisor.attempt()
                raise
