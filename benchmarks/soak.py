"""Trains ten times the usual length, and records each process's memory and the home's size.

It keeps the peak of each in every fifth of the run. The replay is full after the first tenth.
"""

import json
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.faults.home import Home, require, set_flags, words_of
from benchmarks.journal import Line, parser_for
from benchmarks.tables import print_tables

_PARTS = 5
_SAMPLE_SECONDS = 2
_MEGABYTE = 1e6

# Many instances and few updates for each row, so that a million steps take minutes.
_SETTINGS = {
    "collect.collectors": 2,
    "collect.num_envs": 64,
    "collect.block_rows": 256,
    "replay.capacity": 100_000,
    "learn.batch_size": 128,
    "learn.samples_per_insert": 2,
}

_PROGRAMS = {
    "keeper.py": "keepers",
    "redis-server": "Redis",
    "valkey-server": "Redis",
    "replayflow.flows.server": "Prefect's server",
    "replayflow.flows.owner": "owner",
    "forkserver": "fork server",
}


def memory_bytes(home: Home, roles: dict[int, str]) -> dict[str, int]:
    """Resident memory by kind of process, less the child that rewrites the append-only file."""
    sizes: dict[str, int] = defaultdict(int)
    for process in home.processes():
        with suppress(psutil.Error):
            words = words_of(process)
            kind = next((kind for key, kind in _PROGRAMS.items() if key in words), "command")
            if words and "aof-rewrite" not in words:
                sizes[roles.get(process.pid, kind)] += process.memory_info().rss
    return sizes


def folder_bytes(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total


def soak(home: Home, steps: int) -> tuple[dict[str, list[float]], dict]:
    """The peaks in megabytes, and the run's last event."""
    peaks: dict[str, list[float]] = defaultdict(lambda: [0.0] * _PARTS)
    roles: dict[int, str] = {}
    due = 0.0
    flags = ("--run", "soak", "--steps", steps, *set_flags(_SETTINGS))
    with home.start("train", "CartPole-v1", *flags) as command:
        for event in map(json.loads, command.stdout):
            if event["state"] != "running" or event["time"] < due or not event["learner_steps"]:
                continue
            due = event["time"] + _SAMPLE_SECONDS
            if not roles:
                [status] = home.ask("status", "soak")
                roles = {worker["pid"]: worker["name"] for worker in status["workers"]}
            sizes = memory_bytes(home, roles)
            for part in ("redis", "prefect", "runs"):
                sizes[f"home/{part}"] = folder_bytes(home.folder / part)
            fifth = min(int(event["progress"] * _PARTS), _PARTS - 1)
            for kind, size in sizes.items():
                peaks[kind][fifth] = max(peaks[kind][fifth], size / _MEGABYTE)
    require(event["state"] == "finished", f"The run {event['state']}: {event['error']}")
    return peaks, event


def measure(steps: int) -> Line:
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        home = Home(Path(folder))
        try:
            peaks, last = soak(home, steps)
        finally:
            home.kill_all()
    return {"updates": last["learner_steps"], "peak_mb": peaks}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    options.journal.once(partial(measure, options.steps), steps=options.steps)
    print_tables("soak", options.journal)


if __name__ == "__main__":
    main()
