"""How much a run's recorded actions vary for the same observation, which is what it learns from."""

from pydantic import BaseModel

LEAST_VARIATION = 0.05
"""An element that varies by less than this shows too little of what another action would do."""
ADVISED_VARIATION = 0.1
DEVIATIONS_PER_MEDIAN = 1.48
"""The standard deviation of Gaussian noise, divided by the median of its size."""


class Variation(BaseModel):
    """What a clone of the recorded behaviour leaves unexplained, for each element of the action."""

    continuous: list[float]
    """The standard deviation of each continuous element, in half-widths of its range."""
    discrete: list[float]
    """For each discrete element, the share of the recorded choices that are not the clone's."""

    @property
    def is_too_small(self) -> bool:
        """Whether the policy can only be a clone.

        One continuous element is enough for that, since all share the weight of the cloning loss.
        """
        return (min(self.continuous) if self.continuous else max(self.discrete)) < LEAST_VARIATION
