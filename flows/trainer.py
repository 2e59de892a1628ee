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
    """Starts training from Python: one run, a group of runs with different seeds, or a sweep.

    A run stops, with a checkpoint, when this process ends, unless it is started with `detach`.

    Args:
        config: The settings, from `Config.load`.
        runs: Trains a group of this many runs, with the seeds `seed`, `seed + 1` and so on.
        parallel: How many of a group's runs train at a time.
        run: The name of the run, group or sweep. The default is the environment's name with the
            date and time.
        url: The URL of a Redis server. The default is `REPLAYFLOW_REDIS_URL`, or else the embedded
            server of `home`.
        home: The folder of the embedded server and the runs' files. The default is
            `REPLAYFLOW_HOME`, or else `./.replayflow`.
        local: Whether collecting, learning and evaluating take turns in this process, without
            Prefect. One seed then gives the same weights bit for bit.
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

        It raises `RunFailedError` if a run fails.

        Args:
            progress: Whether to show a progress bar, in a terminal or a notebook.
        """
        job = self.train_async()
        try:
            return job.watch() if progress else job.result()
        except KeyboardInterrupt:
            job.cancel()
            job.result()
            raise

    def train_async(self, *, detach: bool = False) -> Job:
        """Checks the settings and the environment, starts training, and returns its `Job` at once.

        Args:
            detach: Whether the run goes on after this process has ended.
        """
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
        """Starts a search over settings, and returns its `Job`. `job.best()` waits for the winner.

        Args:
            over: The values to try for each dotted key: a list, or one of the strings `"uniform(a,
                b)"`, `"log(a, b)"` and `"int(a, b)"`. `KEY=SPEC` strings work too.
            trials: The number of trials. The default is the whole grid if there are only lists, and
                otherwise 20.
            parallel: How many runs train at a time.
            seeds: The number of runs for each trial, whose scores are averaged.
            prune: Whether to end hopeless trials early.
            detach: Whether the sweep goes on after this process has ended.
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
        """Continues a stored run, group or sweep, and returns its `Job`.

        If nothing is left to do, the job just gives the results.

        Args:
            run: Its name.
            steps: A new total of environment steps, which includes those already taken.
            set: Settings to change, by dotted key.
            fresh_replay: Whether to delete the replay's rows first. Demonstrations stay.
            url: The Redis server, as for `Trainer`.
            home: The home folder, as for `Trainer`.
            detach: Whether it goes on after this process has ended.
        """
        return resume(run, steps, set, fresh_replay, url, home, detach)
