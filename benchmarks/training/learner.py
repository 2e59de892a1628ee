"""Measures real runs' updates a second and memory, in the working tree and in the release."""

import argparse
import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median

import psutil

from benchmarks.release import RELEASE, released
from benchmarks.training.tables import print_table, spread
from benchmarks.training.trials import ENVIRONMENT, NO_EVALUATIONS, REPLAYFLOW, served_home

TASKS = {"dqn": "CartPole-v1", "td3": "Pendulum-v1", "sac": "Pendulum-v1"}
SIZES = ((64, 128), (128, 256), (256, 256))
ROLES = ("learner", "collector", "evaluator")
# These are enough rows for the whole look-ahead from the first update on.
START_ROWS = 10_000
SETTLING_SECONDS, TIMED_SECONDS = 1.5, 3


def measure(home: str, kind: str, width: int, rows: int, variables: Mapping[str, str]) -> dict:
    """Starts a whole run at the default pace, times its updates, and stops it."""
    sizes = {"agent.hidden": [width, width], "learn.batch_size": rows}
    settings = {"agent.kind": kind, "learn.start_rows": START_ROWS, "steps": 10**9, **sizes}
    if kind == "sac" and not variables:  # The release updates the actor each time.
        settings["agent.kwargs.actor_every"] = 1
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    place, environment = ("--home", home, "--json"), {**ENVIRONMENT, **variables}
    command = [REPLAYFLOW, "train", TASKS[kind], *flags, *NO_EVALUATIONS, *place]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            events = (
                e for e in map(json.loads, process.stdout) if e["learner_steps"] and e["page"]
            )
            begun = next(events)["time"] + SETTLING_SECONDS
            first = next(event for event in events if event["time"] >= begun)
            last = next(event for event in events if event["time"] >= first["time"] + TIMED_SECONDS)
            status = [REPLAYFLOW, "status", last["run"], *place]
            workers = json.loads(subprocess.check_output(status, env=environment))["workers"]
            memory = {w["role"]: psutil.Process(w["pid"]).memory_info().rss / 1e6 for w in workers}
        finally:
            process.terminate()
            process.communicate()
    rate = (last["learner_steps"] - first["learner_steps"]) / (last["time"] - first["time"])
    return {"rate": rate, **memory}


def run_missing(file: Path, repeats: int) -> list[dict]:
    """Measures both sides for each case that the journal `file` lacks, and appends to it."""
    pairs = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    cases = [[kind, *size] for kind in TASKS for size in SIZES]
    with released() as old, served_home() as home, served_home(old) as old_home:
        for case in (cases * repeats)[len(pairs) :]:
            ours, theirs = measure(home, *case, {}), measure(old_home, *case, old)
            pairs.append({"case": case, "ours": ours, "release": theirs, "time": time.time()})
            with file.open("a") as journal:
                print(json.dumps(pairs[-1]), file=journal)
    return pairs


def print_results(pairs: list[dict]) -> None:
    def speeds(case: list) -> tuple[str, ...]:
        own = [(p["ours"]["rate"], p["release"]["rate"]) for p in pairs if p["case"] == case]
        medians = (f"{median(rates):,.0f}" for rates in zip(*own, strict=True))
        return *medians, spread((ours / theirs for ours, theirs in own), ".1f")

    def peak(side: str, role: str) -> str:
        return f"{max(pair[side][role] for pair in pairs):.0f}"

    print_table(
        ("Agent", "Hidden", "Batch", "Updates a second", RELEASE, "Ratio"),
        ((kind, *size, *speeds([kind, *size])) for kind in TASKS for size in SIZES),
    )
    print_table(
        ("Largest resident MB", "Now", RELEASE),
        ((role, peak("ours", role), peak("release", role)) for role in ROLES),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="A .jsonl file. Trials in it are not repeated.")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    print_results(run_missing(arguments.journal, arguments.repeats))


if __name__ == "__main__":
    main()
