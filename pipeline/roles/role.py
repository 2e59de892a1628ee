"""What the three roles have in common."""

from enum import Enum
from typing import Protocol


class Activity(Enum):
    """What a step did. A wait's value is what it waits for."""

    WORKED = 1
    DONE = 2
    AWAITS_LEARNER = "learner"
    AWAITS_ROWS = "rows"
    AWAITS_WEIGHTS = "weights"
    AWAITS_EVALUATOR = "evaluator"

    @property
    def waiting_for(self) -> str | None:
        return self.value if isinstance(self.value, str) else None


class Role(Protocol):
    def step(self) -> Activity:
        """A short piece of work. It never sleeps: waiting is its caller's business."""
        ...
