"""The collector and learner flows. Each is a task that watches a process, retried when it dies.

Both can be deployed alone. They then find Redis through the worker's `REPLAYFLOW_REDIS_URL`.
"""

from contextlib import closing
from dataclasses import replace
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from flows.stage import stage_of
from pipeline.errors import RunFailedError
from pipeline.launch.children import ForkServer
from pipeline.launch.joining import require_joinable
from pipeline.launch.supervising import RoleCrashedError, Supervisor
from pipeline.runs.run import Run
from pipeline.runs.workers import Post, RoleName, new_collector
from pipeline.store.site import Site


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


@flow(name="collector", flow_run_name="{run}-collector-{number}", persist_result=False)
def collector_flow(
    run: str, number: int | None = None, term: int | None = None, home: str | None = None
) -> None:
    """Keeps one collector running until the run ends. Without a `number` it joins as an extra."""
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
        keep_filled(stage.supervisors[Post(role, number)])
        return
    with closing(ForkServer()) as forks, Site(home=home) as site:
        run = Run.open(site.store, name)
        site.store.wait_seconds = run.config.recovery.redis_wait_seconds
        if term is None:
            require_joinable(run)
        post = new_collector(run) if number is None else Post(role, number)
        keep_filled(
            Supervisor(replace(run, term=term or run.term), post, forks, guest=term is None)
        )
