"""How an owner's process has Prefect train a single run or a sweep.

The flows take seconds to import, so each method imports them while the run's lease is renewed.
"""

import contextvars
import gc
from collections.abc import Callable
from contextlib import closing

from replayflow.flows.ownership import Ownership
from replayflow.pipeline.batches.members import OwnerHandle
from replayflow.pipeline.batches.owning import Driver, OwnerThread
from replayflow.pipeline.processes.starters import Starter
from replayflow.pipeline.runs.lease import Heartbeat, Lease
from replayflow.pipeline.runs.run import Run, explain
from replayflow.pipeline.runs.status import ErrorFile
from replayflow.pipeline.services.prefect_server import EmbeddedPrefect
from replayflow.pipeline.services.workspace import Workspace


class PrefectDriver(Driver):
    """Calls this process's one top-level flow: `training` for a run, or `sweep` for a sweep.

    `server` is the embedded Prefect server, which may still be starting, or None for the user's.
    """

    def __init__(
        self, workspace: Workspace, starter: Starter, server: EmbeddedPrefect | None
    ) -> None:
        super().__init__(workspace)
        self._starter, self._server = starter, server

    def train(self, lease: Lease) -> None:
        from replayflow.flows.server.client import flush_records
        from replayflow.flows.training import train_as_flow

        owner, server = Ownership(self.workspace, lease, self._starter), self._server

        def call_flow() -> None:
            if server is None or server.wait(give_up=lambda: lease.last_event is not None):
                train_as_flow(owner)
                flush_records()

        _finish_imports()
        with closing(self._starter):  # No role is to outlive the lease.
            owner.see_through(call_flow)

    def conduct(self, batch: Run, loop: Callable[[], None]) -> None:
        try:
            with Heartbeat(batch):
                from replayflow.flows.server.client import flush_records
                from replayflow.flows.sweep import conduct_as_flow

                _finish_imports()
                if self._server is not None:
                    self._server.wait()
            conduct_as_flow(batch, loop)
            flush_records()
        except Exception as error:
            ErrorFile.reserve(batch, self.workspace.home).write(explain(error))

    def start(self, batch: Run, member: Run) -> OwnerHandle:
        driver = _SubflowDriver(self.workspace, self._starter)
        return OwnerThread(member, driver, contextvars.copy_context())


class _SubflowDriver(Driver):
    """Trains one run of a sweep as a subflow. All share a fork server, so torch is loaded once."""

    def __init__(self, workspace: Workspace, starter: Starter) -> None:
        super().__init__(workspace)
        self._starter = starter

    def train(self, lease: Lease) -> None:
        from replayflow.flows.training import train_as_flow

        owner = Ownership(self.workspace, lease, self._starter)
        owner.see_through(lambda: train_as_flow(owner))


def _finish_imports() -> None:
    """Turns on the garbage collection that `main` has put off, but not for what was imported."""
    gc.freeze()
    gc.enable()
