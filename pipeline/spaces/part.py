"""The interface of a part, which is one array of an observation. `observations` lists the kinds."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from replayflow.pipeline.spaces.arrays import checked_array, is_tensor, refuse_where
from replayflow.pipeline.spaces.nesting import Path, dotted, find


class Part(BaseModel):
    """One array of an observation: `obs`, or `obs.KEY` inside a Dict or Tuple.

    A run's record stores its parts as JSON, so a subclass's fields must be plain data.
    """

    model_config = ConfigDict(frozen=True)

    has_fused_twin: ClassVar[bool] = False
    """Whether the fused backend can take it. Any kind that is only flattened may say so."""

    kind: str
    """The name of its class in a stored record."""
    name: str
    path: Path
    shape: tuple[int, ...]
    dtype: str
    aux: bool
    """Whether it is under `env.aux_keys`, so that it is stored but seen by no network."""

    @classmethod
    @abstractmethod
    def matches(cls, space: Any) -> bool:
        """Whether a Gymnasium space, which is no Dict or Tuple, is of this kind."""

    @classmethod
    def fields_of(cls, space: Any) -> dict[str, Any]:
        """The values of the fields that follow from a space which it `matches`."""
        return {"shape": space.shape, "dtype": space.dtype.name}

    @classmethod
    def of(cls, space: Any, path: Path, aux: bool) -> Self:
        """The part for a space that it `matches`, which lies at `path` in the observation's."""
        return cls(name=dotted("obs", path), path=path, aux=aux, **cls.fields_of(space))

    @property
    def has_unit(self) -> bool:
        """Whether its values are measurements in some unit, which can be standardized."""
        return False

    @property
    def statistics_shape(self) -> tuple[int, ...] | None:
        """The shape of the means by which it is standardized, or None if it never is."""
        return self.shape if self.has_unit else None

    @property
    def is_gauged(self) -> bool:
        """Whether progress events report the mean and standard deviation of its values."""
        return self.has_unit

    @property
    def is_image(self) -> bool:
        """Whether it is a picture, whose size calls for other defaults than numbers do."""
        return False

    @property
    def is_large_image(self) -> bool:
        """Whether it is a picture that goes through the large convolutions."""
        return False

    @property
    def allowed_values(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The lowest and the highest value of each element, if a network can take no other."""
        return None

    def features(self, filters: int = 0) -> int:
        """How many numbers the default encoder makes of it, under `agent.filters`."""
        return math.prod(self.shape)

    def example(self, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """A batch of valid values, with which networks are sized and exports are traced."""
        return rng.random((count, *self.shape)).astype(self.dtype)

    def describe(self) -> str:
        """What `check-env` calls it."""
        return self.kind

    def form(self) -> str:
        """The dtype and shape in which the simulator gives it, as `check-env` prints them."""
        return f"{self.dtype} {self.shape}"

    def declaration(self) -> dict[str, Any]:
        """What its space declares. Two environments fit one run only if this is the same."""
        return self.model_dump(exclude={"name", "path"} | (set() if self.aux else {"aux"}))

    def find(self, observation: Any, where: str) -> Any:
        """This part of an observation that is nested as the environment gives it."""
        return find(observation, self.path, f"{where}: {self.name}") if self.path else observation

    def batch(self, values: Any, count: int | None, where: str) -> NDArray[Any]:
        """A checked copy of the values of `count` instances, or with None of one instance alone."""
        what = f"{where}: {self.name}"
        copy = checked_array(values, self.shape, self.dtype, what, count)
        if (allowed := self.allowed_values) is not None and not self.aux:
            low, high = np.reshape(allowed, (2, *self.shape))
            refuse_where((copy < low) | (copy > high), copy, count, what, "a value of its space")
        return copy

    def unbatch(self, stored: NDArray[Any]) -> Any:
        """Undoes `batch`."""
        return stored

    def stack(self, each: Sequence[Any], where: str) -> Any:
        """The values of `each` instance together, as a vector environment gives them."""
        if not is_tensor(each[0]):
            with suppress(ValueError, TypeError, RuntimeError):
                return np.array(each)
        # Taking them one by one names the instance at fault.
        return np.stack(
            [self.batch(one, None, f"{where} of instance {i}") for i, one in enumerate(each)]
        )

    def batch_size(self, values: Any) -> int | None:
        """How many instances `values` are of, or None if they have no batch axis."""
        shape = np.shape(values)
        return shape[0] if len(shape) > len(self.shape) else None
