"""Runs every role in this process, in a fixed order."""

import threading
from contextlib import ExitStack, closing

import torch

from pipeline.processes.tenure import Tenure, explain
from pipeline.roles.builder import Seat
from pipeline.roles.role import Activity
from pipeline.runs.workers import WorkerId

# torch's generator and thread count are the whole process's.
_ONE_AT_A_TIME = threading.Lock()


def drive(tenure: Tenure) -> None:
    """Takes the run to its end."""
    run = tenure.run
    collectors = [WorkerId("collector", number) for number in range(run.config.collect.collectors)]
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(run.config.learn.threads)
        posts = [*collectors, WorkerId("learner"), WorkerId("evaluator")]
        seats = [stack.enter_context(closing(Seat(run, post))) for post in posts]
        while seats:
            tenure.check()
            for seat in list(seats):
                if _is_done(seat, tenure):
                    seat.close()
                    seats.remove(seat)


def _is_done(seat: Seat, tenure: Tenure) -> bool:
    """A role's error halts the run, so the learner still writes its last checkpoint."""
    try:
        return seat.step() is Activity.DONE
    except (Exception, SystemExit) as error:
        tenure.run.fail(f"{seat.post}: {explain(error)}")
        return True
