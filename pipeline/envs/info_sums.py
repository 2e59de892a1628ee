"""Sums the numbers in a simulator's `info`, such as a cost, over each episode."""

from collections.abc import Iterable, Mapping
from numbers import Complex, Number, Real
from typing import Any

import numpy as np

from replayflow.pipeline.config import limits
from replayflow.pipeline.spaces.arrays import as_array, is_tensor

Numbers = dict[str, float]
"""The numbers of one instance by name. A nested one has a dotted name."""

OWN_NUMBERS = "replayflow_own_numbers"
"""The key under which a single environment hands its numbers through a vector's info."""

GAME_RESULTS = ("game.wins", "game.draws", "game.losses")
"""The numbers that a game's last step gets. One of them is 1, and the other two are 0."""

_NO_QUANTITIES = frozenset(
    ("action_mask", "done_reason", "TimeLimit.truncated", "final_obs", "final_info")
)
_DEEPEST = 4


def numbers_in(
    info: Mapping[Any, Any], is_ragged: bool = False, prefix: str = "", depth: int = 1
) -> Numbers:
    """Returns the single numbers and truth values in one instance's info, as floats.

    If the info `is_ragged`, an array may have a value for each member of a set. One of a single
    element is then no number.
    """
    numbers = {}
    for key, value in info.items():
        if key in _NO_QUANTITIES or (is_ragged and getattr(value, "shape", None)):
            continue
        if isinstance(value, float | int | np.bool_) or _is_one_number(value):
            numbers[f"{prefix}{key}"] = float(value.item() if hasattr(value, "item") else value)
        elif isinstance(value, Mapping) and depth < _DEEPEST:
            numbers |= numbers_in(value, is_ragged, f"{prefix}{key}.", depth + 1)
    return numbers


def numbers_of_each(info: dict[str, Any], count: int) -> list[Numbers]:
    """Returns the numbers of each of `count` instances in a vector environment's info.

    It removes those that single environments have handed through.
    """
    if OWN_NUMBERS not in info:
        return [numbers_in(own) for own in _unbatched(info, count)]
    del info[f"_{OWN_NUMBERS}"]
    return [sealed.info if sealed else {} for sealed in info.pop(OWN_NUMBERS)]


class InfoSums:
    """The sums of each instance's numbers, in the episode that it is in.

    It follows the names that are `wanted`, and further ones as they come, up to a limit.
    """

    def __init__(self, count: int, wanted: Iterable[str]) -> None:
        self._wanted, self._sums = frozenset(wanted), [Numbers() for _ in range(count)]
        self.names: set[str] = set()
        """The names that it has summed so far."""

    def add(self, instance: int, numbers: Numbers) -> None:
        sums = self._sums[instance]
        for name, value in numbers.items():
            if name in sums:
                sums[name] += value
            elif (
                name in self.names or name in self._wanted or len(self.names) < limits.INFO_NUMBERS
            ):
                self.names.add(name)
                sums[name] = value

    def take(self, instance: int) -> Numbers:
        """Returns an instance's sums, and begins new ones."""
        sums, self._sums[instance] = self._sums[instance], {}
        return sums


def _is_one_number(value: Any) -> bool:
    if isinstance(value, np.ndarray) or is_tensor(value):
        return set(value.shape) <= {1} and as_array(value).dtype.kind in "biuf"
    # A Decimal is a number, but neither real nor complex.
    return isinstance(value, Real) or (isinstance(value, Number) and not isinstance(value, Complex))


def _unbatched(info: Mapping[Any, Any], count: int) -> list[dict[Any, Any]]:
    """Each instance's entries of a batched info, less those with more than one value for it."""
    entries: list[dict[Any, Any]] = [{} for _ in range(count)]
    marks = {f"_{key}" for key in info}
    for key, values in info.items():
        if key in marks or key in _NO_QUANTITIES:
            continue
        if isinstance(values, Mapping):
            values = _unbatched(values, count)
        elif getattr(values, "shape", None) in ((count,), (count, 1)):
            values = as_array(values).ravel().tolist()
        elif isinstance(values, Real):
            values = [values] * count
        if isinstance(values, list | tuple) and len(values) == count:
            present = info.get(f"_{key}", [True] * count)
            for own, value, is_present in zip(entries, values, present, strict=False):
                if is_present:
                    own[key] = value
    return entries
