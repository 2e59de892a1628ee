"""What it means to own a run, a group or a sweep, wherever the owner lives.

The owner holds the lease, sees the work to its end, and publishes the last event. It may be a
thread of the command, a process of its own, a thread of a sweep's owner, or the process of a
user's flow. All of them call `own`, and differ only in their `Driver`.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial

from replayflow.pipeline.batches.conductor import conduct
from replayflow.pipeline.batches.kinds import kind_of
from replayflow.pipeline.batches.members import OwnerHandle
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace


class Driver(ABC):
    """How an owner gets the work done: with Prefect or without, on threads or in processes."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @abstractmethod
    def train(self, lease: Lease) -> None:
        """Keeps the roles of the single run `lease.run` at work until it ends."""

    def start(self, batch: Run, member: Run) -> OwnerHandle:
        """Gives a member of `batch` an owner of its own, and returns at once."""
        return OwnerThread(member, self)

    def conduct(self, batch: Run, loop: Callable[[], None]) -> None:
        """Calls `loop`, which takes `batch` to its end. A driver may wrap it in a flow."""
        loop()


def own(run: Run, driver: Driver) -> None:
    """Takes a run, group or sweep to its end. `run` is in the term that it was taken over in."""
    workspace, strategy = driver.workspace, kind_of(run.record).strategy()
    if strategy is None:
        with Lease(run, workspace.home) as lease:
            driver.train(lease)
    else:
        driver.conduct(run, partial(conduct, workspace, run, strategy, partial(driver.start, run)))


class OwnerThread:
    """An owner on a new thread of this process. It sees the variables of `context`, if given."""

    def __init__(self, run: Run, driver: Driver, context: Context | None = None) -> None:
        def work() -> None:
            with suppress(Exception):  # The lease has kept the error for those who follow the run.
                (context or Context()).run(own, run, driver)

        self._thread = threading.Thread(target=work, name="replayflow-owner", daemon=True)
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def wait(self) -> None:
        self._thread.join()

    def kill(self) -> None:
        """Does nothing, since a thread cannot freeze apart from the process that would kill it."""
