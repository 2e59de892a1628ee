"""Trains a local run: every role is in this process, and they take turns in a fixed order."""

import threading
from contextlib import ExitStack, closing
from pathlib import Path

from replayflow.pipeline.model.backends import library_threads
from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import explain
from replayflow.pipeline.views.tensorboard import TensorBoardFiles

# Two runs in one process would share torch's random generator and its number of threads.
_ONE_AT_A_TIME = threading.Lock()


def take_turns(lease: Lease, home: Path) -> None:
    """Steps each role of `lease.run` in turn, until all are done."""
    import torch  # It is imported this late so that the lease is renewed while it loads.

    from replayflow.pipeline.roles.builder import Worker

    run = lease.run
    board = lease.after_end.enter_context(closing(TensorBoardFiles(run, home)))
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(library_threads(run.config, run.record.spaces))
        active = [
            stack.enter_context(closing(Worker(run, worker)))
            for worker in workers.planned(run.record)
        ]
        while active:
            lease.check()
            board.update()
            for worker in list(active):
                try:
                    if worker.step() is not Activity.DONE:
                        continue
                except (Exception, SystemExit) as error:
                    # This halts the run, so the learner still writes its last checkpoint.
                    run.fail(f"{worker.id}: {explain(error)}")
                worker.close()
                active.remove(worker)
