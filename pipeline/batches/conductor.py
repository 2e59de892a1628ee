"""The one loop that takes a batch to its end, and what it asks of a strategy.

The conductor holds the batch's lease, starts its members a few at a time, passes a stop on to
them, and publishes their joint progress. Which members there are, and what their results add up
to, is for the strategy to say: `Seeds` for a group, and `Search` for a sweep.
"""

import time
from collections.abc import Callable
from typing import Protocol

from replayflow.pipeline.batches.members import Members, OwnerHandle
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.lease import Heartbeat
from replayflow.pipeline.runs.reports import publish
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace

_POLL_SECONDS = 0.25


class Strategy(Protocol):
    """Chooses a batch's members and judges its outcome.

    It is made anew in each term, and then adds the members that are stored already.
    """

    def advance(self, halted: bool) -> bool:
        """Acts on the members' latest events. Returns whether it has begun something new.

        `halted` says whether the batch had been stopped, or had failed, when those were read.
        """

    def event(self) -> Event:
        """The batch's progress so far."""

    def last_event(self) -> Event:
        """The batch's outcome, once all its members have ended."""


NewStrategy = Callable[[Workspace, Run, Members], Strategy]
"""Makes the strategy of a batch, given the members that it is to fill."""


def conduct(
    workspace: Workspace,
    batch: Run,
    new_strategy: NewStrategy,
    start: Callable[[Run], OwnerHandle],
) -> None:
    """Takes `batch` to its end. `start` gives an owner to a member whose turn has come."""
    members = Members(batch, start)
    with Heartbeat(batch, workspace.home) as heartbeat:
        strategy = new_strategy(workspace, batch, members)
        while True:
            heartbeat.check()
            halted = batch.signals().halted
            members.refresh(halted)
            has_advanced = strategy.advance(halted)
            if not (has_advanced or members.unended):
                break
            members.start_those_due()
            publish(batch, strategy.event())
            time.sleep(0 if has_advanced else _POLL_SECONDS)
        publish(batch, strategy.last_event())
    members.wait_for_owners()
