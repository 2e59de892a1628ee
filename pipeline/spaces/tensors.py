"""Takes a simulator's torch tensors, without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: Any) -> bool:
    """Whether `value` is a torch tensor."""
    return hasattr(value, "detach")


def as_array(value: Any) -> NDArray[Any]:
    """`value` as a numpy array.

    It may be a tensor that is on any device, needs gradients, or has a float type that numpy lacks.
    """
    if type(value) is np.ndarray:
        return value
    if is_tensor(value):
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).numpy(force=True)
    return np.asarray(value)
