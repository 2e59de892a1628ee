"""Starts or resumes a job: makes every check, stores the run, and hands it to its owner.

`Trainer` is the public face of this. Prefect is loaded only to check work pools.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from replayflow.flows.launch.handle import OwnerProcess, warm_owner
from replayflow.flows.launch.starting import needs_process, start_owner
from replayflow.flows.server import connected_to, embedded_unless_configured
from replayflow.pipeline.agents.fused.cache import announce_compilation
from replayflow.pipeline.batches.kinds import Group, RunKind, SingleRun, Sweep, kind_of
from replayflow.pipeline.batches.planning import plan_sweep
from replayflow.pipeline.config import Config, ResolvedConfig, limits
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.job import Job
from replayflow.pipeline.model.backends import is_fused
from replayflow.pipeline.prepare.checks import check_parallel, require_importable
from replayflow.pipeline.prepare.create import check_preload
from replayflow.pipeline.prepare.plan import plan, require_same_in_fresh_process
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.prepare.resume import ResumeRequest
from replayflow.pipeline.replay.layout import whole_number
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.home import home_folder
from replayflow.pipeline.services.prefect_server import check_users_prefect
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.views.terminal.meter import LoadingBar

_NEEDS_A_FILE = "Move it to a file, or train it in the foreground and one run at a time."


class Launcher:
    """Starts new jobs with one set of settings. Its arguments are those of `Trainer`."""

    def __init__(
        self,
        config: Config,
        *,
        runs: int | None,
        parallel: int,
        run: str | None,
        url: str | None,
        home: Folder | None,
        local: bool,
    ) -> None:
        self._config, self._url, self._home, self._local = config, url, home, local
        self._name = "" if run is None else check_name(run)
        self._kind = _run_or_group(runs, parallel)
        check_parallel(config, self._kind.parallel)
        _check_collectors(config, self._kind.parallel)

    def train(self, detach: bool) -> Job:
        """Starts the run or the group."""
        with warm_owner(self._home, self._local, self._kind.starts_roles) as owner:
            return self.train_with(owner, detach)

    def train_with(self, owner: OwnerProcess | None, detach: bool) -> Job:
        """As `train`, for a caller that has entered `warm_owner` before its own slow imports."""
        return self._launch(self._kind, plan(self._config, self._name, self._local), owner, detach)

    def sweep(
        self,
        over: Mapping[str, Any] | Iterable[str],
        trials: int | None,
        parallel: int,
        seeds: int,
        prune: bool,
        detach: bool,
    ) -> Job:
        """Starts a search over the settings."""
        if isinstance(self._kind, Group):
            raise InputError("A sweep takes no runs. Give it seeds, to score each trial over.")
        parallel = whole_number("parallel", parallel, limits.GROUP_RUNS)
        _check_collectors(self._config, parallel)
        with warm_owner(self._home, self._local, Sweep.starts_roles) as owner:
            record, search = plan_sweep(
                self._config, over, trials, seeds, prune, parallel, self._name, self._local
            )
            return self._launch(Sweep(search, parallel), record, owner, detach)

    def _launch(
        self, kind: RunKind, record: Record, owner: OwnerProcess | None, detach: bool
    ) -> Job:
        home = home_folder(self._home)
        if needs_process(self._local, kind.parallel, detach):
            require_importable(record.config, _NEEDS_A_FILE)
            if self._local:  # For any other run, `plan` has seen to this.
                require_same_in_fresh_process(record)
        if not self._local:
            _check_prefect(home, self._url, record.config)
        with ExitStack() as on_error, LoadingBar() as meter:
            check_preload(record, meter)
            create_home = record.config.from_run is None
            workspace = on_error.enter_context(Workspace(self._url, home, create=create_home))
            job = _start_job(workspace, kind.create(workspace, record, meter), detach, owner)
            on_error.pop_all()
        return job


def resume(
    name: str,
    steps: int | None,
    changes: Mapping[str, Any] | Iterable[str],
    fresh_replay: bool,
    url: str | None,
    home: Folder | None,
    detach: bool,
) -> Job:
    """Goes on with a stored run, group or sweep. The arguments are those of `Trainer.resume`."""
    changes = changes if isinstance(changes, Mapping | str) else list(changes)
    with ExitStack() as on_error:
        workspace = on_error.enter_context(Workspace(url, home))
        stored = Run.open(workspace.store, name)
        record, kind = stored.record, kind_of(stored.record)

        def check(config: ResolvedConfig) -> None:
            check_publish(config, record.spaces)
            if not record.local:
                _check_prefect(workspace.home, url, config)

        if needs_process(record.local, kind.parallel, detach):
            require_importable(stored.config, _NEEDS_A_FILE)
        with warm_owner(workspace.home, record.local, kind.starts_roles) as owner:
            taken = kind.resume(stored, ResumeRequest(steps, changes, fresh_replay, check))
            job = _start_job(workspace, taken, detach, owner) if taken else Job(workspace, stored)
        on_error.pop_all()
    return job


def _start_job(workspace: Workspace, run: Run, detach: bool, warm: OwnerProcess | None) -> Job:
    if is_fused(run.config, run.record.spaces):
        announce_compilation(str(run.config.agent.kind))
    return Job(workspace, run, start_owner(workspace, run, detach, warm).wait)


def _run_or_group(runs: int | None, parallel: int) -> RunKind:
    runs = None if runs is None else whole_number("runs", runs, limits.GROUP_RUNS)
    parallel = whole_number("parallel", parallel, limits.GROUP_RUNS)
    if runs is not None:
        return Group(runs, min(parallel, runs))
    if parallel > 1:
        raise InputError("parallel is the number of a group's runs at a time, so give runs too.")
    return SingleRun()


def _check_collectors(config: Config, parallel: int) -> None:
    if parallel * config.collect.collectors > limits.COLLECTORS:
        raise InputError(
            f"{parallel} runs at a time with {config.collect.collectors} collectors each "
            f"are over the limit of {limits.COLLECTORS:,} collectors."
        )


def _check_prefect(home: Path, url: str | None, config: Config) -> None:
    """Refuses a Prefect server that does not answer, and work pools that the run cannot use."""
    check_users_prefect()
    if config.learn.pool or config.collect.pool:
        from replayflow.flows.pools import require_usable_pools  # Prefect takes seconds to import.

        with embedded_unless_configured(home) as server, connected_to(server):
            if server is not None:
                server.wait()
            require_usable_pools(config, url)
