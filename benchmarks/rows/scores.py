"""Trains with the command, scores with `evaluate`, and keeps each result in a journal."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.training.tables import print_table, spread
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


def results(
    description: str, trials: Mapping[str, Callable[[int], dict]], seeds: Iterable[int] = (1, 2, 3)
) -> dict[str, list[dict]]:
    """Runs the trials that the command line asks for and its journal lacks, and returns all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("--only", nargs="*", choices=trials, default=list(trials))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(seeds))
    arguments = parser.parse_args()
    arguments.journal.touch()
    done = [json.loads(line) for line in arguments.journal.read_text().splitlines()]
    for name in arguments.only:
        for seed in arguments.seeds:
            if not any((one["name"], one["seed"]) == (name, seed) for one in done):
                done.append({"name": name, "seed": seed} | trials[name](seed))
                with arguments.journal.open("a") as journal:
                    print(json.dumps(done[-1]), file=journal)
                print(done[-1], file=sys.stderr)
    by_name = {name: [one for one in done if one["name"] == name] for name in trials}
    return {name: some for name, some in by_name.items() if some}


def print_scores(found: Mapping[str, list[dict]]) -> None:
    """Prints a row for each kind of trial. The last two columns count only those that passed."""

    def cells(name: str, trials: list[dict]) -> tuple[str, ...]:
        passed = [one["passed"] for one in trials if one["passed"]]
        return (
            name,
            spread((one["score"] for one in trials), ".3g"),
            f"{len(passed)} of {len(trials)}",
            spread((one["env_steps"] / 1000 for one in passed), ".0f") if passed else "",
            spread((one["cpu_seconds"] for one in passed), ".0f") if passed else "",
        )

    headings = ("Trial", "Score", "Passed in training", "Thousand steps", "CPU seconds")
    print_table(headings, (cells(name, trials) for name, trials in found.items()))
