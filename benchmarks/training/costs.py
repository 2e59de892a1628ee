"""Which processes the CPU time of a whole training command goes to."""

import argparse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.training.race import COLD, TARGETS, WARM, to_target
from benchmarks.training.tables import print_table
from benchmarks.training.trials import Trial, served_home, train

ROLES, WALL = "Learner, collector and evaluator", "Wall time"
BY_WORD = {
    "forkserver": "Fork server: loading torch and the kernels",
    "replayflow.flows.owner": "Owner: Prefect's client",
    "replayflow.flows.server": "Prefect's server",
    "redis-server": "Redis",
}
OTHER = "The command and the keepers"


def kind(process: psutil.Process) -> str:
    if "forkserver" in " ".join(process.parent().cmdline()):
        return ROLES
    words = " ".join(process.cmdline())
    return next((name for word, name in BY_WORD.items() if word in words), OTHER)


def cpu_seconds() -> dict[int, tuple[str, float]]:
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline():
                found[process.pid] = kind(process), sum(process.cpu_times()[:2])
    return found


def costs(task: str, seed: int, home: str) -> Counter[str]:
    before, last = cpu_seconds(), {}
    with ThreadPoolExecutor() as pool:
        trial = pool.submit(train, Trial(task, "", seed), home, *to_target(task))
        while not wait([trial], timeout=0.2).done:
            last |= cpu_seconds()
    spent = Counter({WALL: trial.result().seconds})
    for pid, (name, seconds) in last.items():
        spent[name] += seconds - before.get(pid, (name, 0))[1]
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TARGETS)
    task, columns = parser.parse_args().task, ([], [])
    for seed in (1, 2, 3):
        for column, place in zip(columns, (TemporaryDirectory, served_home), strict=True):
            with place() as home:
                column.append(costs(task, seed, home))
    print_table(
        ("CPU seconds", COLD, WARM),
        (
            (name, *(f"{median(spent[name] for spent in column):.1f}" for column in columns))
            for name in (ROLES, *BY_WORD.values(), OTHER, WALL)
        ),
    )


if __name__ == "__main__":
    main()
