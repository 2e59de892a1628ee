"""The interface that the collector, the learner and the evaluator have in common."""

from enum import Enum
from typing import Protocol


class Activity(Enum):
    """What one step of a role did. The value of a wait names what the role waits for."""

    WORKED = 1
    DONE = 2
    AWAITS_LEARNER = "learner"
    AWAITS_ROWS = "rows"
    AWAITS_WEIGHTS = "weights"
    AWAITS_EVALUATOR = "evaluator"

    @property
    def waiting_for(self) -> str | None:
        """What `status` shows the role as waiting for, or None if it does not wait."""
        return self.value if isinstance(self.value, str) else None


class Role(Protocol):
    """One part of the training loop, which its caller advances step by step."""

    def step(self) -> Activity:
        """Does a short piece of work. It never sleeps: waiting is its caller's business."""
        ...
