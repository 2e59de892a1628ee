"""Measures how fast a real run goes once it is under way, and what CPU time and memory it takes."""

import json
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables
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


def in_rounds(
    benchmark: str,
    description: str,
    cases: Iterable[str],
    run: Callable[[str, int], Line],
    seeds: int = 3,
) -> None:
    """Calls `run(case, seed)` for what the command line's journal lacks, and prints the tables.

    The cases take turns, so that a change in the machine's speed meets them all.
    """
    arguments = parser_for(description, seeds).parse_args()
    for seed, case in product(range(1, arguments.seeds + 1), cases):
        arguments.journal.once(partial(run, case, seed), case=case, seed=seed)
    print_tables(benchmark, arguments.journal)
