"""Runs every role in this process, in a fixed order."""

import threading
from contextlib import ExitStack, closing
from pathlib import Path

from replayflow.pipeline.roles.role import Activity
from replayflow.pipeline.runs import workers
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.views.tensorboard import TensorBoardFiles

# torch's generator and thread count are the whole process's.
_ONE_AT_A_TIME = threading.Lock()


def drive(run: Run, home: Path) -> None:
    """Owns the run, and takes it to its end."""
    with closing(TensorBoardFiles(run, home)) as board, Lease(run, home) as lease:
        import torch  # The lease is renewed while it loads.

        from replayflow.pipeline.roles.builder import Worker

        with _ONE_AT_A_TIME, ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(run.config.learn.threads)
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
