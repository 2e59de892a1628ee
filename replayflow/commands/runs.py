"""Commands that look into stored runs, or remove them."""

import sys
from contextlib import suppress
from typing import Annotated

import typer
from typer import Option

from replayflow.commands.options import (
    Home,
    Json,
    Redis,
    RunName,
    open_output,
    open_workspace,
    place_flags,
)


def watch(
    context: typer.Context,
    run: RunName,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Follow a run, group or sweep. Ctrl-C leaves it running."""
    from replayflow.pipeline.job import Job
    from replayflow.pipeline.views.terminal.attending import attend

    output, job = open_output(as_json), Job.attach(run, url=redis, home=home)
    raise typer.Exit(attend(job, output, place_flags(context), owned=False))


def status(run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """Show a run's latest event and its workers."""
    from replayflow.pipeline.runs.catalog import present_event
    from replayflow.pipeline.runs.run import Run
    from replayflow.pipeline.runs.workers import live_workers
    from replayflow.pipeline.views.terminal import listings

    with open_workspace(redis, home) as workspace:
        found = Run.open(workspace.store, run)
        found.record.warn_of_changed_files()
        event = present_event(found)
        workers = [worker for one in (found, *found.members()) for worker in live_workers(one)]
    data = {**event.model_dump(mode="json"), "workers": [worker.model_dump() for worker in workers]}
    open_output(as_json).result(data, listings.status(found.record, event, workers))


def list_runs(as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """List the runs, groups and sweeps, and the replays that stand alone."""
    from replayflow.pipeline.runs.catalog import latest_events, standalone_replays
    from replayflow.pipeline.services.workspace import NoHomeError
    from replayflow.pipeline.views.terminal import listings

    output, found, replays = open_output(as_json), [], {}
    with suppress(NoHomeError), open_workspace(redis, home) as workspace:
        found, replays = latest_events(workspace.store), standalone_replays(workspace.store)
    for _, event in found:
        output.result(event, None)
    for name, size in replays.items():
        output.result(listings.replay_entry(name, size), None)
    output.result(None, listings.run_list(found, replays))


def logs(run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None) -> None:
    """Show what a run's roles have printed, and why they were restarted."""
    from replayflow.pipeline.runs.run import Run
    from replayflow.pipeline.runs.workers import read_logs
    from replayflow.pipeline.views.terminal import listings

    output = open_output(as_json)
    with open_workspace(redis, home) as workspace:
        for line in read_logs(Run.open(workspace.store, run)):
            output.result(line._asdict(), listings.log_line(*line))


def diagnose(
    context: typer.Context,
    run: RunName,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Say what looks wrong with a run, a group or a sweep's best trial, and what to try."""
    from replayflow.pipeline.runs.catalog import representatives
    from replayflow.pipeline.runs.diagnosis.evidence import Evidence
    from replayflow.pipeline.runs.diagnosis.findings import blind_spot, findings_in
    from replayflow.pipeline.runs.run import Run
    from replayflow.pipeline.runs.status import latest_event
    from replayflow.pipeline.views.summary import diagnosis, with_flags

    output, findings, caveats = open_output(as_json), {}, []
    with open_workspace(redis, home) as workspace:
        for one in representatives(Run.open(workspace.store, run)):
            evidence = Evidence.read(one, latest_event(one))
            findings[one.name] = findings_in(evidence)
            caveats.append(blind_spot(evidence))
    for name, own in findings.items():
        for finding in own:
            output.result({"run": name, **finding.model_dump()}, None)
    verdict = f"No findings for {run}." if any(caveats) else f"Found nothing wrong with {run}."
    flags = place_flags(context)
    output.result(None, with_flags(diagnosis(findings) or verdict, flags))
    for caveat in filter(None, dict.fromkeys(caveats)):
        output.say(with_flags(caveat, flags))


def delete(
    run: RunName,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
    home: Home = None,
    redis: Redis = None,
) -> None:
    """Remove a run, group, sweep or replay, with all its keys and files."""
    from replayflow.pipeline.runs import catalog

    def confirm() -> None:
        if not (yes or sys.stdin.isatty()):
            raise typer.BadParameter("there is no terminal to ask at, so give --yes.")
        if not yes:
            typer.confirm(f"Delete {run} for good?", abort=True, err=True)

    with open_workspace(redis, home) as workspace:
        catalog.delete(workspace, run, confirm)
    open_output(as_json).result({"deleted": run}, f"Deleted {run}.")


def inspect_replay(
    run: RunName, as_json: Json = False, home: Home = None, redis: Redis = None
) -> None:
    """Show a replay buffer's size, memory and counters, and its priorities and ages."""
    from replayflow.pipeline.replay.scanning import inspect
    from replayflow.pipeline.replay.table import Table
    from replayflow.pipeline.runs.run import find
    from replayflow.pipeline.views.terminal import listings

    with open_workspace(redis, home) as workspace:
        if (found := find(workspace.store, run)) is not None:
            found.require_single()
        figures = inspect(Table.open(workspace.store, run))
    open_output(as_json).result(figures, listings.figures(figures))
