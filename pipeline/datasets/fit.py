"""Checks that a dataset's observations are those that the run's environment would give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.datasets.dataset import RESUMED, Dataset
from replayflow.pipeline.datasets.minari_env import recorded
from replayflow.pipeline.datasets.samples import Elements
from replayflow.pipeline.datasets.standstill import StandstillCheck
from replayflow.pipeline.datasets.trial_steps import FIRST, TrialSteps
from replayflow.pipeline.datasets.units import UnitCheck
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.schema import Rows
from replayflow.pipeline.runs.record import Record
from replayflow.pipeline.spaces.part import Part


class FitCheck:
    """Watches each block of a dataset, and refuses one that seems to be from another simulator."""

    def __init__(self, dataset: Dataset, record: Record, trial: TrialSteps) -> None:
        self._dataset, self._trial, self._source = dataset, trial, str(record.config.preload)
        spaces, declared, env = record.spaces, dataset.declared, record.config.env
        self._jpegs = [p for p in spaces.seen if p.name in declared.jpeg_parts and not env.images]
        has_episodes = dataset.episodes is not None
        self._standstill = StandstillCheck(spaces, trial.steps, has_episodes) if env.check else None
        # A run that has only the dataset's own spaces has no other units to compare it with.
        is_its_own = env.id == f"{recorded.__module__}:{recorded.__name__}"
        has_units = env.check and Elements(spaces).names and not is_its_own
        self._units = UnitCheck(spaces, trial, declared, dataset.count) if has_units else None
        self._gamma = record.config.agent.gamma

    def see(self, rows: Rows) -> None:
        """Takes in one block. Boards that were stored as JPEG are refused at the first."""
        while self._jpegs:
            part, steps = self._jpegs.pop(), self._trial.steps
            names = (part.name, f"next_{part.name}")
            simulated = None if steps is None else np.concatenate([steps[name] for name in names])
            _refuse_boards(self._source, part, rows[part.name], simulated)
        if self._standstill is not None:
            self._standstill.see(rows)
        if self._units is None:
            return
        if self._dataset.episodes is None:
            goes_on = rows["discount"] > 0
            spans_steps = bool((goes_on & (rows["discount"] != np.float32(self._gamma))).any())
            marks = {"terminated": ~goes_on, FIRST: np.zeros_like(goes_on)}
            self._units.see(rows | marks, spans_steps)
        else:
            first = np.roll(rows["terminated"] | rows["truncated"], 1)
            self._units.see(rows | {FIRST: first & ~rows.get(RESUMED, np.False_)}, False)

    def finish(self) -> None:
        """Refuses the dataset if the blocks, taken together, show a fault."""
        for check in (self._standstill, self._units):
            if check is not None and (fault := check.fault()):
                raise InputError(
                    f"{self._source}: {fault}. If the data is right as it is, set env.check=false."
                )


_FAINT = 32
"""JPEG leaves little of a frame whose values all lie closer together than this."""
_BOARD_VALUES = 16
_BLURRED = 8
"""JPEG loses a cell's changes if they are smaller than this, whatever else the frame holds."""


def _refuse_boards(
    source: str, part: Part, recorded: NDArray[Any], simulated: NDArray[Any] | None
) -> None:
    """Refuses a part that was stored as JPEG, unless it is a picture.

    JPEG keeps a picture, but not the small numbers of a board. `recorded` are some decoded frames
    of `part`, and `simulated` are some of the simulator's.
    """
    if not part.is_image or _is_board(recorded, simulated):
        raise InputError(
            f"{source} stores {part.name} as JPEG, which is Minari's default and destroys the "
            "exact values of a board or a map. Record it again with DataCollector(env, "
            "jpeg_encoding=False). If these are pictures, set env.images=true."
        )


def _is_board(recorded: NDArray[Any], simulated: NDArray[Any] | None) -> bool:
    """Whether the frames are so faint, or change so little, that JPEG destroys what they show."""
    # A picture may begin dark, so the simulator's first frames do not show that it is faint.
    if np.ptp(recorded) < _FAINT and (simulated is None or np.ptp(simulated) < _FAINT):
        return True
    if simulated is None or not _has_few_values(simulated):
        return False
    ranges = np.ptp(simulated, axis=0).reshape(*simulated.shape[1:3], -1).max(axis=2)
    return bool(np.sum((ranges > 0) & (ranges < _BLURRED)) > np.sum(ranges > 0) / 10)


def _has_few_values(frames: NDArray[Any]) -> bool:
    """Whether `frames` have as few grey levels or colours as a board has kinds of cell."""
    channels = frames.shape[3] if frames.ndim == 4 else 1
    weights, seen = 256 ** np.arange(channels), np.zeros(0, np.int64)
    for frame in frames:
        seen = np.union1d(seen, frame.reshape(-1, channels) @ weights)
        if len(seen) > _BOARD_VALUES:
            return False
    return True
