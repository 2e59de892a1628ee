"""Runs one training command to its end, with nothing else running, and records its course."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from benchmarks.journal import Journal

REPLAYFLOW = str(Path(sys.executable).with_name("replayflow"))
PEER = (sys.executable, "-m", "benchmarks.training.peer")
NO_EVALUATIONS = ("--set", "eval.every=1e9", "--set", "eval.episodes=1")

# A trial uses none of the caller's own servers, and caches bytecode as it would for a user.
_UNSET = ("PREFECT_", "REPLAYFLOW_HOME", "REPLAYFLOW_REDIS", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}


@dataclass
class Trial:
    """One run of one contender on one task. `run` fills in what it measures."""

    task: str
    contender: str
    seed: int
    seconds: float = 0.0
    """The wall time from starting the command until it has exited, less `evaluating_seconds`."""
    reached: bool = False
    score: float | None = None
    evaluating_seconds: float = 0.0
    """For how long the peer's training stood still for evaluations. The clock stops for them."""
    training_seconds: float | None = None
    """The time from just before the first step to the last event."""
    progress: list[tuple[float, int]] = field(default_factory=list)
    """The seconds and the environment steps, at each report of more steps."""
    curve: list[tuple[float, float]] = field(default_factory=list)
    """The seconds and the greedy return, at each report of another return."""

    cpu_seconds: float = 0.0
    """The CPU time of the command, and of the processes that it waited for."""
    evaluations: list[tuple[int, float]] = field(default_factory=list)
    """The environment steps of each evaluation's weights, and its return."""
    compared: dict[str, float] = field(default_factory=dict)
    """The mean returns of a `rule`, and of the `best` and `last` weights, on the same episodes."""

    @property
    def env_steps(self) -> int:
        return self.progress[-1][1]

    @property
    def last_score(self) -> float:
        """The return of the last weights, whereas `score` is that of the best ones."""
        return self.curve[-1][1]

    def run(self, command: Sequence[object], **variables: str) -> "Trial":
        """Runs `command`, which prints events as lines of JSON, and records its course."""
        words, started = list(map(str, command)), time.monotonic()
        self._first_step: float | None = None
        with TemporaryFile("w+") as errors:
            with subprocess.Popen(
                words, env=ENVIRONMENT | variables, stdout=subprocess.PIPE, stderr=errors
            ) as process:
                for line in process.stdout:
                    self._note(started, json.loads(line))
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
            self.seconds, self.cpu_seconds = self._since(started), usage.ru_utime + usage.ru_stime
            if process.returncode:
                errors.seek(0)
                raise RuntimeError(f"{' '.join(words)} failed:\n{errors.read()}")
        return self

    def _since(self, started: float) -> float:
        return round(time.monotonic() - started - self.evaluating_seconds, 2)

    def _note(self, started: float, event: dict) -> None:
        self.evaluating_seconds = event.get("evaluating_seconds", self.evaluating_seconds)
        seconds = self._since(started)
        if event["env_steps"] > (self.env_steps if self.progress else 0):
            self.progress.append((seconds, event["env_steps"]))
        if event.get("eval_return") not in (None, self.score):
            self.score = event["eval_return"]
            self.curve.append((seconds, self.score))
        if event.get("state") == "running" and event["env_steps"] == 0:
            self._first_step = event["time"]
        if event.get("result"):
            own = self._first_step and event["time"] - self._first_step
            self.training_seconds = event.get("training_seconds", own)
            self.reached = event["result"]["reached_target"]
            self.score = event["result"]["eval_return"]


class Trials:
    """The trials in a journal."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def lacks(self, trial: Trial) -> bool:
        """Whether no trial of this task, contender and seed has been run."""
        return all(done.seed != trial.seed for done in self.of(trial.task, trial.contender))

    def add(self, trial: Trial) -> None:
        self._journal.add(asdict(trial))
        outcome = f"{trial.seconds} s, {trial.env_steps:,} steps, return {trial.score}"
        print(f"{trial.task}, {trial.contender}, seed {trial.seed}: {outcome}", file=sys.stderr)

    def all(self) -> list[Trial]:
        return [Trial(**line) for line in self._journal.lines]

    def of(self, task: str, contender: str | None = None) -> list[Trial]:
        """The trials on one task, of one contender or of all, in the order of their seeds."""
        key = {"task": task} | ({} if contender is None else {"contender": contender})
        return sorted((Trial(**line) for line in self._journal.having(**key)), key=lambda t: t.seed)


def train(trial: Trial, home: str, *arguments: object, **variables: str) -> Trial:
    """Runs `replayflow train` as `trial`, with further `arguments` and environment `variables`."""
    place = ("--seed", trial.seed, "--home", home, "--json")
    return trial.run([REPLAYFLOW, "train", trial.task, *place, *arguments], **variables)


@contextmanager
def served_home(variables: Mapping[str, str] = {}) -> Iterator[str]:
    """Yields a new home whose servers are up."""
    with TemporaryDirectory() as home:
        command = [REPLAYFLOW, "server", "--home", home, "--json"]
        environment = {**ENVIRONMENT, **variables}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as server:
            try:
                if not server.stdout.readline():
                    raise RuntimeError("replayflow server did not start.")
                yield home
            finally:
                server.terminate()
