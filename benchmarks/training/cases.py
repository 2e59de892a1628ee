"""Runs trials whose outcome is counted in steps, so that several can share a machine.

They run with `--local`, where the steps depend on the seed alone.
"""

import argparse
import json
import subprocess
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW, Journal, Trial, train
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

    def trials(self, journal: Journal) -> list[Trial]:
        return journal.of(self.name, self.variant)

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


def parser_for(description: str, seeds: int) -> argparse.ArgumentParser:
    """A parser of the arguments that `run_cases` takes."""
    parser = argparse.ArgumentParser(description=description)
    about = "A .jsonl file. Trials in it are not repeated, so take a new one for changed code."
    parser.add_argument("journal", type=Path, help=about)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--jobs", type=int, default=1, help="Trials at a time: one for each core.")
    return parser


def run_cases(arguments: argparse.Namespace, cases: Iterable[Case]) -> Journal:
    """Runs each seed of each case that the journal lacks, and returns the journal."""
    journal, cases = Journal(arguments.journal), list(cases)

    def run(case: Case, seed: int) -> None:
        if journal.lacks(Trial(case.name, case.variant, seed)):
            journal.add(case.run(seed))

    with ThreadPoolExecutor(arguments.jobs) as pool:
        seeds = range(1, arguments.seeds + 1)
        for future in [pool.submit(run, case, seed) for seed in seeds for case in cases]:
            future.result()
    journal.trials = [trial for trial in journal.trials if trial.seed in seeds]
    return journal
