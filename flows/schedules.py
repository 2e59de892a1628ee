"""Training on a schedule, as a Prefect deployment."""

import os

import prefect
from prefect import flow, get_run_logger
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from flows.stage import new_stage
from flows.training import training_flow
from pipeline.config import Config, changed
from pipeline.errors import InputError
from pipeline.launch.creating import dated_name
from pipeline.progress.events import Result
from pipeline.runs.catalog import all_runs, delete
from pipeline.runs.run import Run
from pipeline.runs.status import latest_event
from pipeline.store.site import Site

PREVIOUS = "previous"


@flow(name="scheduled-training", persist_result=False)
def scheduled_flow(config: Config, series: str, keep: int | None = None) -> Result | None:
    """Trains the next run of `series`, then removes all but its newest `keep`.

    A `from_run` of "previous" is the series' newest run that has a checkpoint.
    """
    with Site(create=True) as site:
        earlier = _runs_of(site, series)
        if any(not latest_event(run).ended for run in earlier):
            get_run_logger().warning("Skipped: a run of %s is still going.", series)
            return None
        if config.from_run == PREVIOUS:
            saved = [run.name for run in earlier if site.store.call("EXISTS", run.keys.checkpoint)]
            config = changed(
                config, {"from_run": saved[-1], "preload": None} if saved else {"from_run": None}
            )
        with new_stage(config, dated_name(site.store, series), None, series) as stage:
            result = training_flow(config, stage.run.name)
        # Only after a success, so that a string of failures cannot push the last good run out.
        if keep is not None and result.state == "finished":
            for old in _runs_of(site, series)[: -max(keep, 1)]:
                delete(site, old.name)
        return result


def deployment(
    config: Config, series: str, keep: int | None, cron: str | None, interval_seconds: float | None
) -> RunnerDeployment:
    """A run that falls due while the last still goes is cancelled, so runs never pile up."""
    try:
        return RunnerDeployment.from_flow(
            scheduled_flow,
            name=series,
            cron=cron,
            interval=interval_seconds,
            parameters={"config": config.model_dump(mode="json"), "series": series, "keep": keep},
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError:
        raise InputError(f"--cron takes five fields, as in '0 2 * * *'; got {cron!r}.") from None


def serve(site: Site, served: RunnerDeployment) -> None:
    """Runs the deployment's flow runs until interrupted."""
    # Prefect starts each flow run as `python -m`, in the user's folder.
    os.environ.update(PYTHONSAFEPATH="1", REPLAYFLOW_HOME=str(site.home))
    if site.own_url is not None:
        os.environ["REPLAYFLOW_REDIS_URL"] = site.own_url
    prefect.serve(served, print_starting_message=False, query_seconds=2)


def _runs_of(site: Site, series: str) -> list[Run]:
    return [run for run in all_runs(site.store) if run.record.series == series]
