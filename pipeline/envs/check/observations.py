"""Compares observations, as the simulator returns them, with the space that it declares."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from replayflow.pipeline.envs.copies import Copies, Vector
from replayflow.pipeline.envs.make.function import FunctionVectorEnv
from replayflow.pipeline.spaces.spaces import Observations, leaves, parts_of
from replayflow.pipeline.spaces.tensors import as_array


class ObservationCheck:
    """Refuses an observation that cannot be stored.

    A dtype or bounds that differ from the space's do not harm training, so each is only a note,
    which is given once for each part.
    """

    def __init__(self, env: Vector, aux_keys: Sequence[str], gives_notes: bool) -> None:
        space = env.single_observation_space
        self._parts = list(parts_of(space, aux_keys))
        self._leaves = [leaf for _, leaf in leaves(space, aux_keys)]
        self._is_batched, self._gives_notes = not isinstance(env, Copies), gives_notes
        self._noted: set[tuple[str, str]] = set()
        if isinstance(env, FunctionVectorEnv | Copies):
            env.inspect = self._see_uncast

    def see(self, function: str, obs: Observations) -> None:
        """Notes a value of `obs`, which `function` returned, that lies outside its bounds."""
        for part, leaf in zip(self._parts, self._leaves, strict=True):
            if self._gives_notes and part.kind != "discrete":
                low, high = (leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else (0, 1)
                values = obs[part.name]
                if (outside := (values < low) | (values > high)).any():
                    self._note(
                        (part.name, "bounds"),
                        f"{function}: {part.name} is {values[outside][0]}, outside the bounds of "
                        f"{leaf}. Training takes it as it is.",
                    )

    def _see_uncast(self, function: str, obs: Any) -> None:
        given = {part.name: part.find(obs, function) for part in self._parts}
        arrays = {name: as_array(values) for name, values in given.items()}
        count = len(arrays[self._parts[0].name]) if self._is_batched else None
        cast = {part.name: part.batch(arrays[part.name], count, function) for part in self._parts}
        for part in self._parts if self._gives_notes else ():
            dtype, has_dtype = arrays[part.name].dtype, hasattr(given[part.name], "dtype")
            if has_dtype and part.kind == "box" and not np.can_cast(dtype, part.dtype):
                self._note(
                    (part.name, "dtype"),
                    f"{function}: {part.name} has dtype {dtype}, and its space has {part.dtype}. "
                    "Training converts it.",
                )
        self.see(function, cast)

    def _note(self, subject: tuple[str, str], text: str) -> None:
        if subject not in self._noted:
            self._noted.add(subject)
            warnings.warn(text, stacklevel=1)
