"""Adds collectors on this machine to a run that is under way."""

import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from replayflow.pipeline.config import Config, changed
from replayflow.pipeline.config.layering import same
from replayflow.pipeline.config.references import relocations
from replayflow.pipeline.errors import InputError, RunFailedError
from replayflow.pipeline.prepare.checks import require_same_model
from replayflow.pipeline.prepare.plan import anchor_references, check_again
from replayflow.pipeline.processes.starters import new_starter
from replayflow.pipeline.processes.supervisor import RoleCrashedError, Supervisor
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.runs.status import latest_event
from replayflow.pipeline.runs.workers import new_collector

_OWN_SECTIONS = {"env", "agent", "collect", "metrics", "recovery"}


def require_joinable(run: Run) -> None:
    """Refuses anything but a single run that is under way and is not local."""
    run.require_single()
    event = latest_event(run)
    if event.ended or run.term == 0 or not run.record.ready:
        state = f"has {event.state}" if event.ended else "has not started yet"
        raise InputError(f"The run {run.name!r} {state}, so there is nothing to join.")
    if run.record.local:
        raise InputError(f"The run {run.name!r} is local: it is one process, and takes no others.")


class Joiner:
    """This machine's share in a run, as `replayflow collect` makes it.

    `env` and `changes` apply to this machine alone. They are checked against the run's spaces and
    model before any collector starts.
    """

    def __init__(self, run: Run, env: str | None, changes: Iterable[str]) -> None:
        require_joinable(run)
        if not run.record.has_simulator:
            raise InputError(f"The run {run.name!r} has an ExternalEnv, so only an Actor can join.")
        run.record.find_users_code()
        config = changed(run.config, relocations(run.config, Path(run.record.folder), Path.cwd()))
        config = changed(changed(config, changes), {} if env is None else {"env.id": env})
        _require_own_changes(run, config)
        config = anchor_references(changed(config, {"learn.device": "cpu", "publish": None}))
        check_again(run.record, config)
        require_same_model(run, config)
        run.store.wait_seconds = config.recovery.redis_wait_seconds
        self._run = replace(run, record=run.record.model_copy(update={"config": config}))
        self._settings = config.model_dump(mode="json", include=_OWN_SECTIONS)

    def collect(self, collectors: int) -> None:
        """Keeps the collectors at work until the run needs no more steps, or this process ends."""
        run, here = self._run, str(Path.cwd())
        with closing(new_starter()) as starter:
            ids = [new_collector(run) for _ in range(collectors)]
            supervisors = [
                Supervisor(run, each, starter, is_joiner=True, changes=self._settings, folder=here)
                for each in ids
            ]
            try:
                for supervisor in supervisors:
                    threading.Thread(target=_keep_running, args=[supervisor], daemon=True).start()
                for supervisor in supervisors:
                    supervisor.settled.wait()
            finally:
                for supervisor in supervisors:
                    supervisor.dismissed.set()
                for supervisor in supervisors:
                    supervisor.settled.wait(2)
        for supervisor in supervisors:
            if supervisor.error is not None:
                raise RunFailedError(supervisor.error)


def _keep_running(supervisor: Supervisor) -> None:
    """Restarts a collector that crashes. A joiner has no Prefect to do that for it."""
    try:
        while not supervisor.settled.is_set():
            with suppress(RoleCrashedError):
                supervisor.attempt()
    except Exception as error:
        supervisor.give_up(explain(error))


def _require_own_changes(run: Run, config: Config) -> None:
    for name in Config.model_fields:
        if name not in _OWN_SECTIONS and not same(getattr(config, name), getattr(run.config, name)):
            raise InputError(
                f"A collector that joins cannot change {name}, which belongs to the whole run. "
                f"It may set: {', '.join(f'{section}.*' for section in sorted(_OWN_SECTIONS))}."
            )
