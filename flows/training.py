"""The flow that owns a run."""

import contextvars
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import httpx
from prefect import flow, get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled

from flows import pools
from flows.reporting import reporting_flow
from flows.roles import collector_flow, keep_filled, learner_flow
from flows.stage import Stage, new_stage, posts, stage_of
from pipeline.config import Config
from pipeline.errors import RunFailedError, StoreError, SupersededError
from pipeline.processes.supervisor import Supervisor
from pipeline.progress.events import Event, Result
from pipeline.runs.lease import explain
from pipeline.runs.run import Run
from pipeline.runs.workers import live_workers
from pipeline.store.passwords import redact

_CANCEL_POLL_SECONDS = 2
_TURN_SECONDS = 2
_SUBFLOW_WAIT_SECONDS = 10
_BOOKKEEPING_SECONDS = 10


def _run_name() -> str:
    return str(flow_run.parameters.get("run") or flow_run.name)


def _page() -> str:
    """Empty where Prefect has no page, as with its temporary server."""
    workspace = get_current_settings().ui_url
    return redact(f"{workspace.rstrip('/')}/runs/flow-run/{flow_run.id}") if workspace else ""


@flow(name="training", flow_run_name=_run_name, persist_result=False)
def training_flow(config: Config, run: str | None = None, home: str | None = None) -> Result:
    """Trains one run to its end, with a subflow for each collector, the learner and reporting.

    Redis is `REPLAYFLOW_REDIS_URL`, or else the embedded server of `home`. Raises
    `RunFailedError` if the run fails.
    """
    with ExitStack() as stack:
        stage = stage_of(run) or stack.enter_context(new_stage(config, run, home))
        threads: list[threading.Thread] = []
        try:
            stage.run.set(page=_page())
            threads += _start_subflows(stage)
            threads.append(_in_background(partial(reporting_flow, stage.run.name)))
            _in_background(partial(_stop_if_cancelled, stage))
            _wait_for_roles(stage)
        except BaseException as error:
            _wind_down(stage, error)
            with suppress(StoreError, SupersededError):
                _conclude(stage, threads)
            raise
        event = _conclude(stage, threads)
    assert event.result is not None
    if event.state == "failed":
        raise RunFailedError(f"{event.run} failed: {event.error}", [event.result])
    if stage.cancelled:
        return Cancelled(message="Stopped with a checkpoint.")  # type: ignore[return-value]
    return event.result


def _conclude(stage: Stage, subflows: list[threading.Thread]) -> Event:
    """Declares the end, and gives the subflows a moment to record theirs."""
    event = stage.lease.declare_end()
    deadline = time.monotonic() + _BOOKKEEPING_SECONDS
    for thread in subflows:
        thread.join(max(deadline - time.monotonic(), 0))
    return event


def _start_subflows(stage: Stage) -> list[threading.Thread]:
    run, config = stage.run, stage.run.config
    named = {"learner": config.learn.pool, "collector": config.collect.pool}
    deployments = {role: pools.deploy(role, pool) for role, pool in named.items() if pool}  # type: ignore[arg-type]
    threads = []
    for post in posts(config):
        if post.role in deployments:
            work = partial(
                _fail_on_error, run, partial(pools.keep_placed, run, post, deployments[post.role])
            )
        else:
            work = partial(_fill_here, run, stage.supervisors[post])
        threads.append(_in_background(work))
        if post in stage.supervisors:
            # Subflows made at once fight over SQLite's lock, and a loser backs off for seconds.
            stage.supervisors[post].begun.wait(_TURN_SECONDS)
    return threads


def _fill_here(run: Run, supervisor: Supervisor) -> None:
    """Only the supervisor knows how its role fared: a subflow also raises when Prefect is away."""
    role, number = supervisor.post
    if role != "evaluator":
        subflow = _in_background(
            partial(learner_flow, run.name)
            if role == "learner"
            else partial(collector_flow, run.name, number)
        )
        # Prefect's client tries for minutes to start a subflow on a server that has gone away.
        if supervisor.begun.wait(_SUBFLOW_WAIT_SECONDS):
            subflow.join()
    if supervisor.settled.is_set():
        return
    try:
        keep_filled(supervisor)  # A task of this flow, which needs no server.
    except BaseException as error:
        if not supervisor.settled.is_set():
            _fail(run, error)
    finally:
        supervisor.settled.set()


def _fail_on_error(run: Run, work: Callable[[], None]) -> None:
    try:
        work()
    except Exception as error:
        _fail(run, error)


def _fail(run: Run, error: BaseException) -> None:
    with suppress(StoreError, SupersededError):
        run.fail(explain(error))


def _wait_for_roles(stage: Stage) -> None:
    """The evaluator is the last to leave, unless the run is halted while roles run elsewhere."""
    for supervisor in stage.supervisors.values():
        while not supervisor.settled.wait(0.1):
            stage.lease.check()
            _store_errors(stage)
    _store_errors(stage)
    deadline = time.monotonic() + stage.run.config.recovery.hang_seconds
    while live_workers(stage.run) and time.monotonic() < deadline:
        time.sleep(0.1)


def _store_errors(stage: Stage) -> None:
    """Redis may have refused a supervisor's error. The other roles would then wait for ever."""
    for supervisor in stage.supervisors.values():
        if supervisor.error is not None and stage.run.get("error") == [None]:
            stage.run.fail(supervisor.error)


def _wind_down(stage: Stage, error: BaseException) -> None:
    """Ctrl-C, SIGTERM and a cancel arrive as exceptions, and still deserve a last checkpoint."""
    try:
        with suppress(StoreError, SupersededError):
            stage.lease.check()
            if isinstance(error, Exception):
                stage.run.fail(explain(error))
            else:
                stage.run.stop()
            stage.leave_without_prefect()
            _wait_for_roles(stage)
    finally:
        for supervisor in stage.supervisors.values():
            supervisor.dismissed.set()


def _stop_if_cancelled(stage: Stage) -> None:
    """A cancel in Prefect's page only marks a flow run that no worker started."""
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    with get_client(sync_client=True) as client:
        while stage.lease.last_event is None:
            time.sleep(_CANCEL_POLL_SECONDS)
            with suppress(httpx.HTTPError):
                state = client.read_flow_run(context.flow_run.id).state
                if state is not None and (state.is_cancelling() or state.is_cancelled()):
                    stage.cancelled = True
                    stage.run.stop()
                    return


def _in_background(work: Callable[[], object]) -> threading.Thread:
    """On a thread with this flow's context, so that the flows it calls are subflows."""

    def quietly() -> None:
        with suppress(BaseException):  # Prefect has logged it, and the run does not depend on it.
            work()

    thread = threading.Thread(target=contextvars.copy_context().run, args=[quietly], daemon=True)
    thread.start()
    return thread
