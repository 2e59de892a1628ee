"""The part of an observation that is a set, and how it is padded into an array."""

import math
from collections.abc import Collection, Sequence, Sized
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.spaces.arrays import as_array, checked_array
from replayflow.pipeline.spaces.nesting import members as inner_spaces
from replayflow.pipeline.spaces.part import Part

MEMBER_FEATURES = 32
"""The number of features that the default encoder makes of each member of a set."""
POOLED_FEATURES = 2 * MEMBER_FEATURES + 1
"""Those of a whole set: the mean and the maximum of its members' features, and their number."""
_USUAL_SET_SIZE = 64


def has_sets(space: Any) -> bool:
    """Whether a Gymnasium space is a set, or has one among its members."""
    return any(SetPart.matches(one) for _, one in inner_spaces(space))


def is_member(sets: Any) -> Any:
    """Whether each slot of stored sets holds a member. They may be an array or a tensor."""
    return sets[..., 0] > 0


class SetPart(Part):
    """A Sequence of Boxes, whose order means nothing.

    It is stored as an array of shape (slots, 1 + numbers). A slot that holds a member has a 1, and
    then the member's numbers. The other slots are padding, and are 0 throughout.
    """

    has_fused_twin = True
    kind: Literal["set"] = "set"
    member_shape: tuple[int, ...]
    member_dtype: str
    is_stacked: bool
    """Whether the simulator gives it as one array, and not as a tuple of members."""

    @classmethod
    def matches(cls, space: Any) -> bool:
        return isinstance(space, spaces.Sequence) and isinstance(space.feature_space, spaces.Box)

    @classmethod
    def fields_of(cls, space: Any) -> dict[str, Any]:
        member = space.feature_space
        return {
            "shape": (_USUAL_SET_SIZE, 1 + math.prod(member.shape)),
            "dtype": np.promote_types(member.dtype, np.float32).name,
            "member_shape": member.shape,
            "member_dtype": member.dtype.name,
            "is_stacked": space.stack,
        }

    @property
    def slots(self) -> int:
        """The most members that it can hold."""
        return self.shape[0]

    @property
    def width(self) -> int:
        """The numbers in a slot, with its flag."""
        return self.shape[1]

    @property
    def statistics_shape(self) -> tuple[int, ...] | None:
        """All members share their statistics."""
        return None if self.member_dtype == "bool" else (self.width - 1,)

    def with_slots(self, slots: int) -> Self:
        """This part with room for so many members."""
        return self.model_copy(update={"shape": (slots, self.width)})

    def features(self, filters: int = 0) -> int:
        return POOLED_FEATURES

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        members = rng.random((count, min(self.slots, 3), *self.member_shape))
        return self.batch(members.astype(self.member_dtype), count, "example")

    def describe(self) -> str:
        return f"set of up to {self.slots} members"

    def form(self) -> str:
        return f"{self.member_dtype} {self.member_shape} each"

    def declaration(self) -> dict[str, Any]:
        """It leaves the slots out, since no weight depends on their number."""
        return self.model_dump(include={"kind", "member_shape", "member_dtype"})

    def batch(self, values: Any, count: int | None, where: str) -> NDArray[Any]:
        """Checks and pads the set of one instance, or a sequence of the sets of `count`."""
        what = f"{where}: {self.name}"
        if count is not None and not (isinstance(values, Sized) and len(values) == count):
            raise InputError(f"{what} must have a set for each of {count} instances.")
        padded = np.zeros((count or 1, *self.shape), self.dtype)
        for slots, given in zip(padded, [values] if count is None else values, strict=True):
            if size := self.size_of(given, where):
                shape = (size, *self.member_shape)
                members = checked_array(given, shape, self.member_dtype, what)
                slots[:size, 0], slots[:size, 1:] = 1, members.reshape(size, -1)
        return padded[0] if count is None else padded

    def size_of(self, given: Any, where: str) -> int:
        """The number of members in one instance's set, which must fit the slots."""
        try:
            size = len(given)
        except TypeError:
            got = type(given).__name__
            raise InputError(f"{where}: {self.name} is a {got}; expected a sequence.") from None
        if size > self.slots:
            raise InputError(
                f"{where}: {self.name} has {size:,} members, and env.max_set_size is "
                f"{self.slots:,}. Raise that, and with env.picks the action's size too. A new run "
                "keeps the weights of an earlier one with --from RUN --fresh-replay."
            )
        return size

    def unbatch(self, stored: NDArray[Any]) -> Any:
        if stored.ndim > len(self.shape):
            return tuple(map(self.unbatch, stored))
        members = stored[is_member(stored), 1:].reshape(-1, *self.member_shape)
        members = members.astype(self.member_dtype)
        return members if self.is_stacked else tuple(members)

    def stack(self, each: Sequence[Any], where: str) -> Any:
        return tuple(each)

    def batch_size(self, values: Any) -> int | None:
        if not (isinstance(values, Collection) and len(values)):
            return None
        first = as_array(next(iter(values)))
        is_a_set = first.ndim > len(self.member_shape) or not first.size
        return len(values) if is_a_set else None
