"""Takes a simulator's torch tensors, without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def as_array(value: Any) -> NDArray[Any]:
    """A tensor may be on any device, need gradients, or have a float type that numpy lacks."""
    if type(value) is np.ndarray:
        return value
    if is_tensor(value):
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).numpy(force=True)
    return np.asarray(value)
