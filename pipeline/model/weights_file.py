"""Arrays as safetensors, in a tenth of the library's time. A learner writes them every few ms."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray


class WeightsFile:
    """The library lays the file out once. After that, only the values are copied in and out."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._bytes = bytearray(safetensors.numpy.save(dict(arrays)))
        start = 8 + int.from_bytes(self._bytes[:8], "little")
        self._header, self._pairs = bytes(self._bytes[:start]), []
        for name, entry in json.loads(self._header[8:]).items():
            array, offset = arrays[name], start + entry["data_offsets"][0]
            self._pairs.append((array, np.ndarray(array.shape, array.dtype, self._bytes, offset)))

    def dump(self) -> bytes | None:
        """None if a value is not finite."""
        if not np.isfinite(np.concatenate([a for a, _ in self._pairs], None, dtype="f4")).all():
            return None
        for array, stored in self._pairs:
            stored[...] = array
        return bytes(self._bytes)

    def load(self, data: bytes) -> bool:
        """Returns whether `data` is laid out alike, and so was loaded."""
        if len(data) != len(self._bytes) or not data.startswith(self._header):
            return False
        self._bytes[:] = data
        for array, stored in self._pairs:
            array[...] = stored
        return True
