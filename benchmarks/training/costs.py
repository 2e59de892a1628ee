"""Measures which processes the CPU time of a whole command on CartPole goes to."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from tempfile import TemporaryDirectory

import psutil

from benchmarks.journal import Line
from benchmarks.tables.speed import COLD, WARM
from benchmarks.training.race import to_target
from benchmarks.training.rates import in_rounds
from benchmarks.training.trials import Trial, served_home, train

TASK, PLACES = "CartPole-v1", {COLD: TemporaryDirectory, WARM: served_home}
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


def measure(case: str, seed: int) -> Line:
    with PLACES[case]() as home:
        spent = costs(TASK, seed, home)
    return {"seconds": {name: spent[name] for name in (ROLES, *BY_WORD.values(), OTHER, WALL)}}


def main() -> None:
    in_rounds("costs", __doc__, PLACES, measure)


if __name__ == "__main__":
    main()
