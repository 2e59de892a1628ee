"""Runs every role in this process, in a fixed order."""

import threading
from contextlib import ExitStack, closing

import torch

from pipeline.roles.builder import Worker
from pipeline.roles.role import Activity
from pipeline.runs.lease import Lease, explain
from pipeline.runs.workers import WorkerId

# torch's generator and thread count are the whole process's.
_ONE_AT_A_TIME = threading.Lock()


def drive(lease: Lease) -> None:
    """Takes the run to its end."""
    run = lease.run
    collectors = [WorkerId("collector", number) for number in range(run.config.collect.collectors)]
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(run.config.learn.threads)
        posts = [*collectors, WorkerId("learner"), WorkerId("evaluator")]
        workers = [stack.enter_context(closing(Worker(run, post))) for post in posts]
        while workers:
            lease.check()
            for worker in list(workers):
                if _is_done(worker, lease):
                    worker.close()
                    workers.remove(worker)


def _is_done(worker: Worker, lease: Lease) -> bool:
    """A role's error halts the run, so the learner still writes its last checkpoint."""
    try:
        return worker.step() is Activity.DONE
    except (Exception, SystemExit) as error:
        lease.run.fail(f"{worker.post}: {explain(error)}")
        return True
