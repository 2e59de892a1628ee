"""Runs trials whose outcome is counted in steps, so that several can share a machine.

They run with `--local`, where the steps depend on the seed alone.
"""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.journal import parser_for
from benchmarks.tables import print_tables
from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW, Trial, Trials, train
from replayflow.pipeline.runs.evaluations import read_evaluations
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace

COMPARED_EPISODES = 400


class Case(NamedTuple):
    """An environment with a limit, a target and settings, to be trained on several seeds."""

    env: str
    steps: int
    target: float | None = None
    settings: tuple[str, ...] = ()
    title: str = ""
    rule: str = ""
    """A policy that `compare` plays beside the run's weights, once it has ended."""
    measure: Callable[[str], dict[str, float]] | None = None
    """Gives further figures of the run `trial` that has ended, in the home that it is given."""

    @property
    def name(self) -> str:
        return self.title or self.env

    @property
    def variant(self) -> str:
        """The case's flags, which tell it from others of the same name in a journal."""
        return " ".join(map(str, self.arguments()))

    def arguments(self) -> tuple[object, ...]:
        target = () if self.target is None else ("--target-return", self.target)
        settings = (word for setting in self.settings for word in ("--set", setting))
        return ("--steps", self.steps, *target, *settings)

    def but(self, *settings: str) -> "Case":
        """The same case with further `KEY=VALUE` settings."""
        return self._replace(settings=(*self.settings, *settings))

    def run(self, seed: int) -> Trial:
        """Trains one seed in a new home, and notes its evaluations and Redis's CPU time too."""
        with TemporaryDirectory() as home, Workspace(None, home, create=True) as workspace:
            trial = Trial(self.env, self.variant, seed)
            train(trial, home, "--local", "--run", "trial", *self.arguments())
            evaluations = read_evaluations(Run.open(workspace.store, "trial"))
            redis = workspace.store.call("INFO", "cpu")
            trial.compared = _compared(self.rule, home) if self.rule else {}
            trial.compared |= self.measure(home) if self.measure else {}
        trial.task, trial.progress, trial.curve = self.name, trial.progress[-1:], trial.curve[-1:]
        trial.evaluations = [(one.env_steps, one.return_mean) for one in evaluations]
        trial.cpu_seconds += redis["used_cpu_sys"] + redis["used_cpu_user"]
        return trial


def _compared(rule: str, home: str) -> dict[str, float]:
    scores = compare(home, {"rule": rule, "best": "trial", "last": "trial@last"})
    return {key: score["return_mean"] for key, score in scores.items()}


def compare(home: str, policies: Mapping[str, str], *flags: str) -> dict[str, Any]:
    """Plays `policies` on episodes that are the same for every run, and returns each one's line."""
    flags += ("--episodes", str(COMPARED_EPISODES), "--seed", "10000", "--home", home, "--json")
    command = [REPLAYFLOW, "compare", *policies.values(), *flags]
    lines = subprocess.check_output(command, env=ENVIRONMENT, text=True).splitlines()
    return {key: json.loads(line) for key, line in zip(policies, lines, strict=True)}


def run_cases(benchmark: str, description: str, cases: Sequence[Case], seeds: int = 3) -> None:
    """Runs each seed of each case that the command line's journal lacks, and prints the tables."""
    parser = parser_for(description, seeds)
    parser.add_argument("--jobs", type=int, default=1, help="Trials at a time: one for each core.")
    arguments = parser.parse_args()
    trials = Trials(arguments.journal)

    def run(case: Case, seed: int) -> None:
        if trials.lacks(Trial(case.name, case.variant, seed)):
            trials.add(case.run(seed))

    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = [(case, seed) for seed in range(1, arguments.seeds + 1) for case in cases]
        for future in [pool.submit(run, *one) for one in runs]:
            future.result()
    print_tables(benchmark, arguments.journal)
