"""`Trainer`: starts runs from Python. It loads Prefect only for pools, and torch only if local."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from replayflow.flows.launch.handle import OwnerProcess, warm_owner
from replayflow.flows.launch.starting import needs_process, start_job
from replayflow.flows.server import connected_to, embedded_unless_configured
from replayflow.pipeline.batches.planning import plan_sweep, require_optuna
from replayflow.pipeline.config import Config, limits
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.job import Job
from replayflow.pipeline.prepare.checks import check_parallel, require_importable
from replayflow.pipeline.prepare.create import check_preload, create
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.prepare.publishing import check_publish
from replayflow.pipeline.prepare.resume import resume
from replayflow.pipeline.progress.events import Result
from replayflow.pipeline.replay.layout import whole_number
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.home import home_folder
from replayflow.pipeline.services.prefect_server import check_users_prefect
from replayflow.pipeline.services.workspace import Folder, Workspace
from replayflow.pipeline.store.keys import check_name
from replayflow.pipeline.views.terminal.meter import LoadingBar

_NEEDS_A_FILE = "Move it to a file, or train it in the foreground and one run at a time."


class Trainer:
    """Trains one run, or with `runs` a group: seeds seed + i, `parallel` of them at a time.

    `run` names it. With `local`, all roles take turns in this process, without Prefect, and one
    seed gives the same weights bit for bit. A run stops, with a checkpoint, when this process
    ends, unless it is started with `detach`.
    """

    def __init__(
        self,
        config: Config,
        *,
        runs: int | None = None,
        parallel: int = 1,
        run: str | None = None,
        url: str | None = None,
        home: Folder | None = None,
        local: bool = False,
    ) -> None:
        if not isinstance(config, Config):
            raise InputError(f"Expected a Config, from Config.load; got {type(config).__name__}.")
        self._config, self._url, self._home, self._local = config, url, home, local
        self._name = "" if run is None else check_name(run)
        self._runs = None if runs is None else whole_number("runs", runs, limits.GROUP_RUNS)
        self._parallel = min(whole_number("parallel", parallel, limits.GROUP_RUNS), self._runs or 1)
        if runs is None and parallel > 1:
            raise InputError(
                "parallel is the number of a group's runs at a time, so give runs too."
            )
        check_parallel(config, self._parallel)
        _check_collectors(config, self._parallel)

    def train(self, *, progress: bool = False) -> list[Result]:
        """Trains to the end, and returns one result for each run. Ctrl-C stops it cleanly.

        `progress` shows a bar, in a terminal or a notebook.
        """
        job = self.train_async()
        try:
            return job.watch() if progress else job.result()
        except KeyboardInterrupt:
            job.cancel()
            job.result()
            raise

    def train_async(self, *, detach: bool = False) -> Job:
        """Checks the settings and the environment, starts training, and returns."""
        with warm_owner(self._home, self._local, self._runs is not None) as owner:
            return self._start(owner, detach)

    def sweep(
        self,
        over: Mapping[str, Any] | Iterable[str],
        *,
        trials: int | None = None,
        parallel: int = 1,
        seeds: int = 1,
        prune: bool = True,
        detach: bool = False,
    ) -> Job:
        """Starts a search over settings, and returns. `job.best()` waits for its winner.

        `over` has, by dotted key, a list or a range: "uniform(a, b)", "log(a, b)" or "int(a, b)".
        """
        if self._runs is not None:
            raise InputError("A sweep takes no runs. Give it seeds, to score each trial over.")
        parallel = whole_number("parallel", parallel, limits.GROUP_RUNS)
        _check_collectors(self._config, parallel)
        with warm_owner(self._home, self._local, group=False) as owner:
            record = plan_sweep(
                self._config, over, trials, seeds, prune, parallel, self._name, self._local
            )
            return self._launch(record, parallel, owner, detach)

    def _start(self, owner: OwnerProcess | None, detach: bool) -> Job:
        record = plan(self._config, self._name, self._local)
        return self._launch(record, self._parallel, owner, detach)

    def _launch(
        self, record: Record, parallel: int, owner: OwnerProcess | None, detach: bool
    ) -> Job:
        home = home_folder(self._home)
        if needs_process(record.model_copy(update={"parallel": parallel}), detach):
            require_importable(record.config, _NEEDS_A_FILE)
        if not self._local:
            _check_prefect(home, self._url, record.config)
        with ExitStack() as on_error, LoadingBar() as meter:
            check_preload(record, meter)
            create_home = record.config.from_run is None
            workspace = on_error.enter_context(Workspace(self._url, home, create=create_home))
            run = create(workspace, record, self._runs, parallel, meter)
            job = start_job(workspace, run, detach, owner)
            on_error.pop_all()
        return job

    @staticmethod
    def resume(
        run: str,
        *,
        steps: int | None = None,
        set: Mapping[str, Any] | Iterable[str] = (),
        fresh_replay: bool = False,
        url: str | None = None,
        home: Folder | None = None,
        detach: bool = False,
    ) -> Job:
        """Goes on with a stored run or group. `steps` is a new total; `set` changes settings.

        `fresh_replay` deletes its rows first, but not its demonstrations. The job of one that has
        nothing left to do just gives its results.
        """
        with ExitStack() as on_error:
            workspace = on_error.enter_context(Workspace(url, home))
            stored = Run.open(workspace.store, run)
            record = stored.record
            if record.sweep:
                require_optuna()
            if needs_process(record, detach):
                require_importable(stored.config, _NEEDS_A_FILE)
            with warm_owner(workspace.home, record.local, record.has_owners) as owner:
                check = partial(_check_resume, workspace.home, url, record)
                taken = resume(stored, steps, set, check, fresh_replay)
                job = (
                    start_job(workspace, taken, detach, owner) if taken else Job(workspace, stored)
                )
            on_error.pop_all()
        return job


def _check_collectors(config: Config, parallel: int) -> None:
    if parallel * config.collect.collectors > limits.COLLECTORS:
        raise InputError(
            f"{parallel} runs at a time with {config.collect.collectors} collectors each "
            f"are over the limit of {limits.COLLECTORS:,} collectors."
        )


def _check_resume(home: Path, url: str | None, record: Record, config: Config) -> None:
    check_publish(config, record.spaces)
    if not record.local:
        _check_prefect(home, url, config)


def _check_prefect(home: Path, url: str | None, config: Config) -> None:
    check_users_prefect()
    if config.learn.pool or config.collect.pool:
        # Prefect takes seconds to import.
        from replayflow.flows.pools import require_pools, require_reachable_redis

        with embedded_unless_configured(home) as server, connected_to(server):
            if server is not None:
                server.wait()
            require_pools(config)
            require_reachable_redis(config, url)
