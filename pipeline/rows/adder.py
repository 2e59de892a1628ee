"""What a collector, an actor and a loader of recorded episodes know about rows."""

from typing import Protocol

from replayflow.pipeline.envs.stepping import Step
from replayflow.pipeline.replay.schema import Rows


class Adder(Protocol):
    """Steps in, rows out (Hoffman et al. 2020). When rows are taken changes none of them."""

    def __len__(self) -> int:
        """Rows that are ready to be taken."""

    def push(self, step: Step) -> None:
        """It keeps the step's arrays, so they must not change afterwards."""

    def cut_off(self) -> None:
        """Ends every instance's episode where it stands, as a truncation would."""

    def take(self) -> Rows | None:
        """The rows that are ready, if there are any."""
