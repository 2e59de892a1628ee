"""Trains with the command, scores with `evaluate`, and keeps each result in a journal."""

import json
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
from benchmarks.training.trials import ENVIRONMENT, REPLAYFLOW

EXAMPLES = Path(__file__).parents[2] / "examples"
EPISODES = 100


class Task(NamedTuple):
    """An environment, the steps to train on it, and the score that counts as a pass."""

    env: str
    steps: int
    target: float
    measure: str = "return_mean"
    """The figure that `target` applies to: `return_mean` or `success_rate`."""
    settings: Sequence[object] = ()
    in_scoring: Sequence[object] = ()
    """Further flags for `evaluate`."""


def command(*words: object) -> list[str]:
    return [REPLAYFLOW, *map(str, words)]


def last_line(words: Sequence[str]) -> dict:
    """Runs a command, and returns the JSON on the last line of its output."""
    output = subprocess.run(words, env=ENVIRONMENT, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def cpu_seconds(home: str) -> float:
    """The CPU time so far of the command and its Redis: all that names `home`, with children."""
    family = set()
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            if any(home in word for word in process.info["cmdline"] or ()):
                family |= {process, *process.children(recursive=True)}
    total = 0.0
    for process in family:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return round(total, 1)


def train(
    task: Task,
    seed: int,
    flags: Sequence[object] = (),
    afterwards: Callable[[str], dict] = lambda home: {},
) -> dict:
    """Trains and scores one run, which is named `run`, in a new home.

    The result's `passed` has the steps and the CPU time at the first evaluation that met the
    target. `afterwards` is given the home, and may add figures.
    """
    watched = {"return_mean": "eval_return", "success_rate": "eval_success_rate"}[task.measure]
    with TemporaryDirectory() as home:
        place, passed = ("--home", home, "--json"), None
        limits = ("--run", "run", "--local", "--seed", seed, "--steps", task.steps)
        words = command("train", task.env, *limits, *place, *task.settings, *flags)
        with subprocess.Popen(words, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
            for event in map(json.loads, process.stdout):
                if passed is None and event[watched] is not None and event[watched] >= task.target:
                    passed = {"env_steps": event["env_steps"], "cpu_seconds": cpu_seconds(home)}
        if process.returncode:
            raise RuntimeError(f"{' '.join(words)} failed.")
        scoring = ("evaluate", "run", "--episodes", EPISODES, "--seed", 0, *task.in_scoring)
        score = last_line(command(*scoring, *place))[task.measure]
        figures = {"score": score, "env_steps": event["env_steps"], "passed": passed}
        return figures | afterwards(home)


def run_trials(
    benchmark: str, description: str, trials: Mapping[str, Callable[[int], Line]]
) -> None:
    """Runs the trials that the command line asks for and its journal lacks, and prints all."""
    parser = parser_for(description, seeds=3)
    parser.add_argument("--only", nargs="+", choices=trials, default=list(trials))
    arguments = parser.parse_args()
    for name in arguments.only:
        for seed in range(1, arguments.seeds + 1):
            arguments.journal.once(partial(trials[name], seed), name=name, seed=seed)
    print_tables(benchmark, arguments.journal)
