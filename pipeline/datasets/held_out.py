"""Sets recorded episodes aside, for a run that has no simulator to be evaluated in."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.config import Config
from replayflow.pipeline.datasets.checks import step_fields
from replayflow.pipeline.datasets.dataset import RESUMED, Dataset
from replayflow.pipeline.replay.schema import Rows, join, row_bytes
from replayflow.pipeline.runs.held_out import ONGOING, HeldOut
from replayflow.pipeline.spaces.spaces import Spaces

LEAST_EPISODES = 3
"""An estimate takes this many."""

_CHOOSING_SHARE = 0.4
"""Of the episodes that are held out, this share chooses the weights, and the rest judge them."""
_LEAST_STEPS, _MOST_STEPS, _MOST_BYTES = 2000, 100_000, 1 << 26
_SPACING = (5**0.5 - 1) / 2
"""Multiples of the golden ratio fall evenly between 0 and 1, and follow no day or week."""
_STRETCHES, _STRETCH_STEPS, _LEAST_PIECES = 100, (20, 1000), 40


def obstacle(config: Config, spaces: Spaces, dataset: Dataset | None = None) -> str | None:
    """What keeps a run's policy from being estimated from `dataset`, as an error says, or None."""
    obstacles = {
        "agent.memory": config.agent.memory,
        "images or grids": any(part.is_image for part in spaces.inputs) or spaces.grids,
        "sets": spaces.sets,
        "data that marks no episodes": dataset is not None and dataset.episodes is None,
    }
    return next((name for name, is_there in obstacles.items() if is_there), None)


class Split:
    """Divides a dataset's episodes, a block at a time, among training, choosing and judging.

    An episode's part follows from its number alone. So the parts span the whole log, are the same
    for every seed, and stay the same when the log grows at its end. An episode so long that few
    such would be held out is cut into stretches first, each of which counts as an episode.
    """

    def __init__(self, dataset: Dataset, spaces: Spaces, choosing: float, judging: float) -> None:
        """The shares of `choosing` and `judging` are lowered where they would hold too much."""
        self._fields, count = step_fields(spaces), dataset.count
        most = min(_MOST_STEPS, _MOST_BYTES / row_bytes(self._fields))
        scale = min(1, most / count / (choosing + judging))
        self._choosing, self._judging = scale * choosing, scale * judging
        self._stretch = int(np.clip(count // _STRETCHES, *_STRETCH_STEPS))
        self._longest = max(scale * count / _LEAST_PIECES, _STRETCH_STEPS[1])
        self._episodes = 0
        self._kept: dict[Literal["choosing", "judging"], list[Rows]] = {
            "choosing": [],
            "judging": [],
        }

    @classmethod
    def for_training(cls, dataset: Dataset, spaces: Spaces, share: float) -> "Split | None":
        """The split that holds `share` out, or None if that would be too little to judge by."""
        episodes = max(dataset.episodes or 0, dataset.count / _STRETCH_STEPS[1])
        needed = (LEAST_EPISODES + 1) / (_CHOOSING_SHARE * share) if share else math.inf
        is_one_log = dataset.count > _STRETCH_STEPS[1] * (dataset.episodes or math.inf)
        if dataset.count < _LEAST_STEPS or (episodes < needed and not is_one_log):
            return None
        return cls(dataset, spaces, _CHOOSING_SHARE * share, (1 - _CHOOSING_SHARE) * share)

    def training_steps(self, block: Rows) -> Rows | None:
        """Keeps the held-out episodes of a block of whole ones. Returns the others, if any."""
        (lasts,) = np.nonzero(block["terminated"] | block["truncated"])
        lengths = np.diff(lasts, prepend=-1)
        done = np.arange(lasts[-1] + 1) - (lasts - lengths).repeat(lengths)
        is_long = (lengths > self._longest).repeat(lengths)
        is_cut = is_long & (done % self._stretch == 0)
        follows_gap = block.get(RESUMED, np.zeros_like(is_long))[lasts + 1 - lengths]
        steps = {name: values for name, values in block.items() if name in self._fields}
        steps[ONGOING] = is_long | follows_gap.repeat(lengths)
        ends = block["terminated"] | block["truncated"] | is_cut
        place = (self._episodes + ends.cumsum() - ends + 1) * _SPACING % 1
        self._episodes += int(ends.sum())
        chooses, judges = place < self._choosing, place >= 1 - self._judging
        for kept, wanted in zip(self._kept.values(), (chooses, judges), strict=True):
            kept.append(_taken(steps, wanted, ends))
        trains = ~(chooses | judges)
        return _taken(block, trains, ~np.roll(trains, -1)) if trains.any() else None

    def held_out(self) -> HeldOut:
        """The episodes that it has kept."""
        return HeldOut(**{part: join(blocks) for part, blocks in self._kept.items()})


def _taken(block: Rows, wanted: NDArray[np.bool_], cuts: NDArray[np.bool_]) -> Rows:
    """The `wanted` steps of `block`, whose episodes are also truncated at `cuts`."""
    block = block | {"truncated": (block["truncated"] | cuts) & ~block["terminated"]}
    return {name: values[wanted] for name, values in block.items()}
