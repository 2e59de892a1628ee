"""Measures how fast a real run goes once it is under way, and what CPU time and memory it takes."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from benchmarks.training.trials import ENVIRONMENT, NO_EVALUATIONS, REPLAYFLOW


def _cpu_seconds() -> float:
    """The CPU time of every live process that this one has started, Redis included."""
    seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:2])
    return seconds


def measure(arguments: Sequence[object], updates: int, variables: Mapping[str, str] = {}) -> dict:
    """Trains in a new home for `updates` updates, and times the last two thirds of them."""
    environment = {**ENVIRONMENT, **variables}
    with TemporaryDirectory() as home, TemporaryFile("w+") as errors:
        place = ("--home", home, "--json")
        command = [REPLAYFLOW, "train", *map(str, arguments), *NO_EVALUATIONS, *place]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=errors
        ) as process:
            try:
                events = map(json.loads, process.stdout)
                first = next(event for event in events if event["learner_steps"] >= updates / 3)
                cpu_before = _cpu_seconds()
                last = next(event for event in events if event["learner_steps"] >= updates)
                cpu_seconds = _cpu_seconds() - cpu_before
                status = [REPLAYFLOW, "status", last["run"], *place]
                workers = json.loads(subprocess.check_output(status, env=environment))["workers"]
                memory = {w["role"]: psutil.Process(w["pid"]).memory_info().rss for w in workers}
            except StopIteration:
                errors.seek(0)
                raise RuntimeError(f"{' '.join(command)} ended:\n{errors.read()}") from None
            finally:
                process.terminate()
                process.communicate()
    seconds, steps, timed = (last[k] - first[k] for k in ("time", "env_steps", "learner_steps"))
    return {
        "steps_per_second": round(steps / seconds),
        "updates_per_second": round(timed / seconds, 1),
        "cores": round(cpu_seconds / seconds, 2),
        "resident_mb": {role: round(size / 1e6) for role, size in memory.items()},
    }


def parser_for(description: str) -> argparse.ArgumentParser:
    """A parser of the arguments that `in_rounds` takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("--repeats", type=int, default=5)
    return parser


def in_rounds(
    arguments: argparse.Namespace, cases: Iterable[str], run: Callable[[str, int], dict]
) -> dict[str, list[dict]]:
    """Calls `run(case, seed)` for what the journal lacks, and returns each case's results.

    The cases take turns, so that a change in the machine's speed meets them all.
    """
    file = arguments.journal
    results: dict[str, list[dict]] = {case: [] for case in cases}
    for line in file.read_text().splitlines() if file.exists() else []:
        result = json.loads(line)
        results[result["case"]].append(result)
    for seed in range(1, arguments.repeats + 1):
        for case, done in results.items():
            if len(done) < seed:
                done.append({"case": case, "seed": seed, **run(case, seed)})
                with file.open("a") as journal:
                    print(json.dumps(done[-1]), file=journal)
                print(f"{case}, seed {seed}", file=sys.stderr)
    return results
