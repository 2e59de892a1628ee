"""`Trainer`: starts runs from Python. It loads Prefect only for pools, and torch only if local."""

from collections.abc import Iterable, Mapping
from typing import Any

from replayflow.flows.launch.launcher import Launcher, resume
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.job import Job
from replayflow.pipeline.progress.events import Result
from replayflow.pipeline.services.workspace import Folder


class Trainer:
    """Trains one run, or a group of `runs` with the seeds seed + i, `parallel` at a time.

    `run` is its name. It is stored in the Redis at `url`, or else in the embedded one of `home`.
    With `local`, all roles take turns in this process, without Prefect, and one seed gives the
    same weights bit for bit. A run stops, with a checkpoint, when this process ends, unless it is
    started with `detach`.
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
        self._launcher = Launcher(
            config, runs=runs, parallel=parallel, run=run, url=url, home=home, local=local
        )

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
        return self._launcher.train(detach)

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
        return self._launcher.sweep(over, trials, parallel, seeds, prune, detach)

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
        """Goes on with a stored run, group or sweep, and returns.

        `steps` is a new total, and `set` changes settings. `fresh_replay` deletes the rows first,
        but not the demonstrations. If nothing is left to do, the job just gives the results.
        """
        return resume(run, steps, set, fresh_replay, url, home, detach)
