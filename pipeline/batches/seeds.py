"""The strategy of a group, which trains the same settings once for each seed."""

from replayflow.pipeline.batches.members import Members
from replayflow.pipeline.progress.events import Event
from replayflow.pipeline.runs.joint import concluded_group
from replayflow.pipeline.runs.run import Run
from replayflow.pipeline.services.workspace import Workspace


class Seeds:
    """Has every stored member trained. One that fails lets the others finish, then fails all."""

    def __init__(self, workspace: Workspace, group: Run, members: Members) -> None:
        self._members = members
        for run in group.members():
            members.take_over(run)

    def advance(self, halted: bool) -> bool:
        """Begins nothing, since a group has all its members from the start."""
        return False

    def event(self) -> Event:
        return self._members.joint_event()

    def last_event(self) -> Event:
        return concluded_group(self.event())
