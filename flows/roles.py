"""The collector and learner flows. Each is a task that watches a process, retried when it dies.

Both can be deployed alone. They then find Redis through the worker's `REPLAYFLOW_REDIS_URL`,
and the user's files in the folder that the run was started in, or else in `REPLAYFLOW_FOLDER`.
"""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.runtime import flow_run

from flows.stage import stage_of
from pipeline.errors import RunFailedError
from pipeline.processes.children import ForkServer
from pipeline.processes.guests import relocations, require_joinable
from pipeline.processes.supervisor import RoleCrashedError, Supervisor
from pipeline.runs.run import Run
from pipeline.runs.workers import RoleName, WorkerId, new_collector
from pipeline.services.workspace import Workspace


def _crashed(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, RoleCrashedError)


# The supervisor bounds the restarts and backs off, since its count starts again after a spell of
# health and Prefect's does not.
@task(retries=10**9, retry_condition_fn=_crashed, cache_policy=NO_CACHE, persist_result=False)
def watch_process(supervisor: Supervisor) -> None:
    supervisor.attempt()
    if supervisor.error is not None:
        raise RunFailedError(supervisor.error)


def keep_filled(supervisor: Supervisor) -> None:
    watch_process.with_options(name=str(supervisor.post))(supervisor)


def _collector_name() -> str:
    number = flow_run.parameters.get("number")
    return f"{flow_run.parameters['run']}-collector-{'extra' if number is None else number}"


@flow(name="collector", flow_run_name=_collector_name, persist_result=False)
def collector_flow(
    run: str, number: int | None = None, term: int | None = None, home: str | None = None
) -> None:
    """Keeps one collector running until the run ends. Given only `run`, it joins as an extra."""
    _fill(run, "collector", number, term, home)


@flow(name="learner", flow_run_name="{run}-learner", persist_result=False)
def learner_flow(run: str, term: int | None = None, home: str | None = None) -> None:
    """Keeps the learner running until the run ends. A second one is refused."""
    _fill(run, "learner", 0, term, home)


def _fill(
    name: str, role: RoleName, number: int | None, term: int | None, home: str | None
) -> None:
    """`term` is given by the run's owner. A flow that starts after that term does nothing."""
    stage = stage_of(name)
    if stage is not None and number is not None:
        keep_filled(stage.supervisors[WorkerId(role, number)])
        return
    with closing(ForkServer()) as forks, Workspace(home=home) as workspace:
        run, guest = Run.open(workspace.store, name), term is None
        workspace.store.wait_seconds = run.config.recovery.redis_wait_seconds
        if guest:
            require_joinable(run)
        elif term != run.term:
            return
        folder = Path(os.environ.get("REPLAYFLOW_FOLDER") or run.record.folder).resolve()
        changes = relocations(run.config, Path(run.record.folder), folder)
        extra = role == "collector" and (guest or number is None)
        post = new_collector(run) if extra else WorkerId(role, number or 0)
        keep_filled(Supervisor(run, post, forks, guest, changes, str(folder)))
