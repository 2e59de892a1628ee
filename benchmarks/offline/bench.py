"""Runs and times commands, and keeps their results so that a benchmark can go on later."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import gymnasium
import numpy as np

from benchmarks.journal import Journal
from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW
from replayflow import Config, Trainer
from replayflow.pipeline.runs.catalog import delete
from replayflow.pipeline.runs.run import is_taken
from replayflow.pipeline.services.workspace import Workspace

_EPISODES = 30
_EVALUATION_SEED = 5000


class Cost(NamedTuple):
    """What a command took, and what it printed."""

    cpu_seconds: float
    """The CPU time of the command from start to exit, and of Redis meanwhile."""
    peak_megabytes: float
    output: str


class Bench:
    """A folder with a home and datasets, and the journal of what has been measured there."""

    def __init__(self, folder: Path, workspace: Workspace, journal: Journal) -> None:
        self.folder, self.workspace, self.once = folder, workspace, journal.once

    def train(self, run: str, *words: object, settings: Sequence[str] = ()) -> Cost:
        """Trains the run `run` with `--local`, in place of any earlier one of that name."""
        if is_taken(self.workspace.store, run):  # It was interrupted.
            delete(self.workspace, run)
        flags = (word for setting in settings for word in ("--set", setting))
        return self.replayflow("train", *words, *flags, "--run", run, "--local")

    def trainer(self, run: str, config: Config, local: bool = True) -> Trainer:
        """A trainer for the run `run`, in place of any earlier one of that name."""
        if is_taken(self.workspace.store, run):
            delete(self.workspace, run)
        return Trainer(config, run=run, home=self.workspace.home, local=local)

    def replayflow(self, *words: object) -> Cost:
        return self.run(REPLAYFLOW, *words, "--home", self.workspace.home, "--json")

    def run(self, *command: object) -> Cost:
        """Runs a command on one thread, and measures it."""
        words, before = list(map(str, command)), self._redis_seconds()
        variables = {"MINARI_DATASETS_PATH": os.environ["MINARI_DATASETS_PATH"]}
        variables |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
            child = subprocess.Popen(
                words, env=ENVIRONMENT | variables, stdout=output, stderr=errors
            )
            _, child.returncode, usage = os.wait4(child.pid, 0)
            output.seek(0), errors.seek(0)
            if child.returncode:
                raise RuntimeError(f"{' '.join(words)} failed:\n{errors.read()}")
            seconds = usage.ru_utime + usage.ru_stime + self._redis_seconds() - before
            return Cost(round(seconds, 1), round(usage.ru_maxrss / 1000), output.read())

    def _redis_seconds(self) -> float:
        used = self.workspace.store.call("INFO", "cpu")
        return used["used_cpu_user"] + used["used_cpu_sys"]


def score(env_id: str, act: Callable[[np.ndarray], np.ndarray]) -> float:
    """The mean return of `act`, which takes a batch. Every policy gets the same episodes."""
    envs = [gymnasium.make(env_id) for _ in range(_EPISODES)]
    playing = {env: env.reset(seed=_EVALUATION_SEED + i)[0] for i, env in enumerate(envs)}
    total = 0.0
    while playing:
        for env, action in zip(list(playing), act(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return round(total / _EPISODES, 1)
