"""Measures how steps a second grow with collectors, on a simulator that sleeps 20 ms a step.

Each count is a whole run under Prefect, with its learner and evaluator at work. PSS needs Linux.
"""

import statistics
import tempfile
import time
from functools import partial

import numpy as np
import psutil

from benchmarks.journal import Line, parser_for
from benchmarks.slow_cartpole import SlowCartPole
from benchmarks.tables import print_tables
from replayflow import Config, Trainer
from replayflow.flows.server import embedded_unless_configured
from replayflow.pipeline.replay.table import Table
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.runs.workers import WorkerStatus, live_workers
from replayflow.pipeline.services.workspace import Workspace

SETTLE_SECONDS = 3


def measure(workspace: Workspace, collectors: int, seconds: float) -> Line:
    """Starts a run with so many collectors, and measures it for `seconds` once it has settled."""
    settings = {
        "env.max_episode_steps": 500,
        "collect.collectors": collectors,
        "collect.num_envs": 1,
        "learn.start_rows": 128,  # Until then collectors act at random, which is cheaper.
    }
    config = Config.load(env=SlowCartPole, steps=10**9, set=settings)
    job = Trainer(config, url=workspace.own_url, home=workspace.home).train_async()
    try:
        run = Run.open(workspace.store, job.name)
        while len(collectors_of(run)) < collectors or not run.signals().learner_steps:
            if job.done():
                raise SystemExit(f"The run ended too early: {job.result()}")
            time.sleep(0.2)
        time.sleep(SETTLE_SECONDS)
        rate = steps_per_second(Table.open(workspace.store, job.name), seconds)
        memory = [psutil.Process(worker.pid).memory_full_info() for worker in collectors_of(run)]
    finally:
        job.cancel()
        job.result()
    kinds = ("rss", "pss", "uss")
    megabytes = {kind: statistics.median(getattr(m, kind) for m in memory) / 1e6 for kind in kinds}
    return {"steps_per_second": rate, "median_collector_mb": megabytes}


def collectors_of(run: Run) -> list[WorkerStatus]:
    return [worker for worker in live_workers(run) if worker.role == "collector"]


def steps_per_second(table: Table, seconds: float) -> float:
    """Returns the slope of a line fitted to the run's count of steps.

    Steps arrive in blocks, so two readings alone could be a block off.
    """
    readings, started = [], time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        readings.append((elapsed, table.counters().env_steps))
        time.sleep(0.1)
    return statistics.linear_regression(*np.transpose(readings).tolist()).slope


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[1, 16], help="of collectors")
    parser.add_argument("--seconds", type=float, default=15, help="of each measurement")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        Workspace(home=home, create=True) as workspace,
        embedded_unless_configured(workspace.home),  # Held here, so that it starts only once.
    ):
        for count in options.counts:
            timed = partial(measure, workspace, count, options.seconds)
            options.journal.once(timed, collectors=count)
    print_tables("collectors", options.journal)


if __name__ == "__main__":
    main()
