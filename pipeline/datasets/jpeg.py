"""Refuses boards that a dataset has stored as JPEG, which keeps pictures but not small numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.observations import Part

_FAINT = 32
"""JPEG leaves little of a frame whose values all lie closer together than this."""
_BOARD_VALUES = 16
_BLURRED = 8
"""It loses a cell's changes if they are smaller than this, whatever else the frame holds."""


def refuse_boards(
    source: str, part: Part, recorded: NDArray[Any], simulated: NDArray[Any] | None
) -> None:
    """`recorded` are some decoded frames of `part`, and `simulated` some of the simulator's."""
    if not part.is_image or _is_board(recorded, simulated):
        raise InputError(
            f"{source} stores {part.name} as JPEG, which is Minari's default and destroys the "
            "exact values of a board or a map. Record it again with DataCollector(env, "
            "jpeg_encoding=False). If these are pictures, set env.images=true."
        )


def _is_board(recorded: NDArray[Any], simulated: NDArray[Any] | None) -> bool:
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
