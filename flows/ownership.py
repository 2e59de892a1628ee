"""What passes between a run's owner and its training flow. Nothing here imports Prefect."""

import contextvars
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from replayflow.pipeline.errors import StoreError, SupersededError
from replayflow.pipeline.processes.starters import Starter
from replayflow.pipeline.runs.lease import Lease
from replayflow.pipeline.runs.run import explain
from replayflow.pipeline.services.workspace import Workspace

_BOOKKEEPING_SECONDS = 10
_SECONDS_FOR_EACH_SUBFLOW = 0.2


@dataclass(frozen=True)
class Ownership:
    """What the owner of a single run hands to the flow that trains it."""

    workspace: Workspace
    lease: Lease
    starter: Starter
    flow_begun: threading.Event = field(default_factory=threading.Event)
    """The flow sets it when Prefect lets it run. From then on, the flow ends the run."""

    @property
    def bookkeeping_seconds(self) -> float:
        """How long Prefect gets to record the end. It would try for minutes without its server."""
        subflows = self.lease.run.config.collect.collectors
        return _BOOKKEEPING_SECONDS + subflows * _SECONDS_FOR_EACH_SUBFLOW

    def see_through(self, call_flow: Callable[[], object]) -> None:
        """Calls the flow on a thread, and returns soon after the run has ended.

        So a Prefect that stalls cannot keep the owner: a run that is stopped before its flow has
        begun ends at once. If Prefect refuses the flow, the run fails with that cause.
        """
        lease, run = self.lease, self.lease.run

        def call() -> None:
            try:
                call_flow()
            except BaseException as error:
                print(explain(error), file=sys.stderr)
                if lease.last_event is None:
                    with suppress(StoreError, SupersededError):
                        run.fail(f"Prefect could not run the flow: {explain(error)}")

        flow = in_background(call)
        while flow.is_alive() and lease.last_event is None:
            lease.check()
            if not self.flow_begun.is_set() and run.signals().halted:
                lease.declare_end()
            flow.join(0.2)
        flow.join(self.bookkeeping_seconds)


def in_background(work: Callable[[], object]) -> threading.Thread:
    """Starts `work` on a thread with this one's context, so that flows it calls are subflows."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread
