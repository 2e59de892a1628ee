"""Turns rows into bytes and back.

A row is stored as a record: its fields, packed and little-endian. A large field is cut into frames,
which are compressed one by one and stored beside the chunk, and the record holds only their
numbers. Equal frames in a chunk are stored once, which removes the repeats that frame stacking and
next observations bring.
"""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import lz4.block
import numpy as np
from numpy.typing import NDArray

from replayflow.pipeline.replay.schema import Field, Rows
from replayflow.pipeline.spaces.shapes import plane_axis

_LARGE_FIELD_BYTES = 1024
_SMALLEST_FRAME_BYTES = 256
_MOST_FRAMES = 64

FrameAxes = Mapping[str, int | None]
"""The fields that are stored as frames, each with the axis that it is cut along. With None for an
axis, the whole field is one frame."""


def frame_axes(fields: Mapping[str, Field], padded: Collection[str] = ()) -> dict[str, int | None]:
    """Chooses which fields to store as frames, and the axis to cut each along.

    The `padded` fields are mostly zeros, so they are worth compressing at a smaller size.
    """
    return {
        name: _stack_axis(field)
        for name, field in fields.items()
        if field.nbytes >= (_SMALLEST_FRAME_BYTES if name in padded else _LARGE_FIELD_BYTES)
    }


def _stack_axis(field: Field) -> int | None:
    """The axis along which a field may be a stack of frames, or None to leave it whole.

    A wrong guess, such as cutting an image into its colour planes, loses nothing.
    """
    shape = field.shape
    if len(shape) < 3:
        return None
    axis = len(shape) - 1 if plane_axis(shape) == 0 else 0
    worth_it = shape[axis] <= _MOST_FRAMES and field.nbytes // shape[axis] >= _SMALLEST_FRAME_BYTES
    return axis if worth_it else None


class Codec:
    """Encodes and decodes the rows of one replay. `record` is the numpy dtype of a stored row."""

    def __init__(self, fields: Mapping[str, Field], axes: FrameAxes) -> None:
        self._fields, self._axes = fields, axes
        self.has_frames = bool(axes)
        self.record = np.dtype([self._member(name) for name in fields])

    def only(self, names: Collection[str]) -> "Codec":
        """A codec that decodes only the fields `names`, and needs no other field's frames."""
        codec = copy.copy(self)
        codec._fields = {name: self._fields[name] for name in names}
        codec._axes = {name: axis for name, axis in self._axes.items() if name in names}
        codec.has_frames = bool(codec._axes)
        return codec

    def encode(self, rows: Rows) -> tuple[bytes, list[bytes]]:
        """The packed records of `rows`, and the compressed frames whose numbers they hold."""
        records = np.empty(len(next(iter(rows.values()))), self.record)
        numbers: dict[bytes, int] = {}
        for name, values in rows.items():
            if name in self._axes:
                records[name].flat[:] = [
                    numbers.setdefault(frame.tobytes(), len(numbers))
                    for row in self._cut(name, values)
                    for frame in row
                ]
            else:
                records[name] = values
        return records.tobytes(), [lz4.block.compress(frame) for frame in numbers]

    def frame_numbers(self, records: NDArray[Any]) -> NDArray[np.uint32]:
        """The frame numbers in each record, with all fields side by side along the last axis."""
        return np.concatenate([records[name] for name in self._axes], axis=-1)

    def decode(
        self,
        records: NDArray[Any],
        frames: Sequence[bytes] = (),
        places: NDArray[Any] | None = None,
    ) -> Rows:
        """Turns records back into rows.

        `places` has the shape of `frame_numbers(records)`, and gives each frame's index in
        `frames`.
        """
        unpacked = {} if places is None else self._unpack(frames, places)
        return {
            name: unpacked[name] if name in self._axes else records[name].copy()
            for name in self._fields
        }

    def _member(self, name: str) -> tuple[str, Any, tuple[int, ...]]:
        """The name, dtype and shape that a field has in the record."""
        field = self._fields[name]
        if name not in self._axes:
            return name, np.dtype(field.dtype).newbyteorder("<"), field.shape
        axis = self._axes[name]
        return name, "<u4", (1 if axis is None else field.shape[axis],)

    def _cut(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """Cuts a field's values into frames, in an array of shape (rows, frames, ...)."""
        axis = self._axes[name]
        stacked = values[:, None] if axis is None else np.moveaxis(values, axis + 1, 1)
        return np.ascontiguousarray(stacked, values.dtype.newbyteorder("<"))

    def _unpack(self, frames: Sequence[bytes], places: NDArray[Any]) -> Rows:
        rows, first = {}, 0
        for name, axis in self._axes.items():
            field, (count,) = self._fields[name], self.record[name].shape
            own = places[:, first : first + count].ravel().tolist()
            first += count
            joined = _decompress([frames[place] for place in own], field.nbytes // count)
            values = joined.view(np.dtype(field.dtype).newbyteorder("<"))
            if axis is None:
                rows[name] = values.reshape(-1, *field.shape)
            else:
                rest = field.shape[:axis] + field.shape[axis + 1 :]
                rows[name] = np.moveaxis(values.reshape(-1, count, *rest), 1, axis + 1)
        return rows


def _decompress(frames: Sequence[bytes], frame_bytes: int) -> NDArray[np.uint8]:
    """Decompresses frames into one array, end to end.

    A repeated frame is decompressed again. That is faster than keeping it, since each frame is then
    copied while it is still in the CPU's cache.
    """
    joined = np.empty(len(frames) * frame_bytes, np.uint8)
    view = joined.data
    for start, frame in zip(range(0, len(joined), frame_bytes), frames, strict=True):
        view[start : start + frame_bytes] = lz4.block.decompress(frame)
    return joined
