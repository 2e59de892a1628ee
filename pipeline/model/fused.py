"""The backend that has a built-in agent's arithmetic done by its fused twin, on the CPU."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from torch import nn

from replayflow.pipeline.agents.agent import Learning
from replayflow.pipeline.agents.fused.batches import TransitionStack
from replayflow.pipeline.agents.fused.cache import note_compiled
from replayflow.pipeline.agents.fused.compiler import kernel
from replayflow.pipeline.agents.fused.standardization import FusedStandardize
from replayflow.pipeline.agents.fused.team import Team
from replayflow.pipeline.agents.kinds import BUILT_IN
from replayflow.pipeline.agents.networks.encoders import AsFloat
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, diverged
from replayflow.pipeline.model.batchers import Batcher, Batches, Floats
from replayflow.pipeline.model.networks import Networks, to_tensor
from replayflow.pipeline.model.normalization.standardization import (
    CLIP_DEVIATIONS,
    Standardize,
    StandardizeMembers,
)
from replayflow.pipeline.model.torch_backend import Backend
from replayflow.pipeline.spaces.arrays import Arrays
from replayflow.pipeline.spaces.sets import is_member
from replayflow.pipeline.spaces.spaces import Observations


class FusedBackend(Backend):
    """Preprocesses flat rows in numpy, and hands them to the twin."""

    name, learns_in_background = "fused", True

    def __init__(self, config: Config, networks: Networks, batcher: Batcher) -> None:
        super().__init__(config, networks, batcher)
        kind = BUILT_IN[str(config.agent.kind)]
        self._team = Team(config.learn.threads or 1, config.learn.batch_size)
        self._twin = kind.fused_class()(networks.agent, self._team)
        self._spaces, preprocess = networks.spaces, networks.preprocess
        self._steps = dict(zip(preprocess.names, map(_in_numpy, preprocess.steps), strict=True))
        note_compiled(kind.name)
        # A built-in agent changes its tensors only in place, so these views stay up to date.
        self._file = _WeightsFile({k: v.numpy() for k, v in networks.state_dict().items()})

    def act(self, obs: Observations, exploration: Floats | None) -> NDArray[Any]:
        scales = None if exploration is None else np.array(exploration, np.float32)
        with _as_divergence():
            vectors = self._twin.act(*self._seen(obs), scales)
        return vectors.reshape(-1, *self._spaces.actions.vector_shape)

    def priorities(self, batch: Batches) -> Floats:
        with _as_divergence():
            return self._twin.priorities(self._stack(batch, np.empty((1, 0, 0), np.float32)))

    def start_learning(self, batches: Batches, weights: Floats) -> Learning:
        return _as_divergence()(self._twin.start_learning(self._stack(batches, weights)))

    def busy_until(self) -> float:
        return self._team.busy_until

    def dump_weights(self) -> bytes:
        return self._file.dump()

    def load_weights(self, weights: bytes) -> None:
        if self._file.is_laid_out_like(weights):
            self._file.load(weights)
        else:
            super().load_weights(weights)

    @np.errstate(over="ignore")  # An overflow gets an error of its own.
    def _seen(self, obs: Arrays) -> tuple[Floats, NDArray[np.bool_]]:
        """The preprocessed parts side by side, and the legal choices, each with a row a sample."""
        parts = [step(obs[name]) for name, step in self._steps.items()]
        flat = [values.reshape(len(values), -1) for values in parts]
        features = np.ascontiguousarray(np.concatenate(flat, axis=1, dtype=np.float32))
        legal = self._spaces.legal(obs, np)
        return features, np.empty((len(features), 0), bool) if legal is None else legal.copy()

    def _stack(self, batches: Batches, weights: Floats) -> TransitionStack:
        """The batches as the twin takes them, given their `weights` as (batches, terms, rows)."""
        spaces, rows, count = self._spaces, batches.rows, len(weights)
        choices, vectors = sum(spaces.actions.choices), spaces.actions.to_agent(rows)
        # The kernels index with these, and check no bounds.
        if choices and not 0 <= vectors.min() <= vectors.max() < choices:
            raise InputError("A row of the replay has an action outside the action space.")
        following = {part.name: rows[f"next_{part.name}"] for part in spaces.inputs}
        fields = (
            *self._seen(rows),
            vectors.reshape(len(vectors), -1).astype(np.float32, "C"),
            batches.reward.astype(np.float32),
            *self._seen(following),
            rows["discount"].astype(np.float32),
        )
        size = len(vectors) // count
        terms = (weights[:, n : n + 1].reshape(count, -1).astype(np.float32, "C") for n in (0, 1))
        stacked = (each.reshape(count, size, *each.shape[1:]) for each in fields)
        return TransitionStack._make((*stacked, *terms))


@contextmanager
def _as_divergence() -> Iterator[None]:
    """Turns the error by which a kernel names a value that is not finite into the usual one."""
    try:
        yield
    except FloatingPointError as error:
        raise diverged(str(error)) from None


def _in_numpy(step: nn.Module) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """A step of preprocessing as a function of numpy arrays.

    The common ones avoid torch, since for one step of a few instances a call into it would cost
    more than the whole network.
    """
    if isinstance(step, AsFloat):
        return np.asarray
    if isinstance(step, Standardize):
        statistics = step.mean.numpy().reshape(-1), step.deviation.numpy().reshape(-1)
        scores = kernel(FusedStandardize(*statistics, float(step.std), CLIP_DEVIATIONS).scores)
        if isinstance(step, StandardizeMembers):
            return partial(_members_scores, scores)
        return lambda values: scores(values.reshape(len(values), -1).astype(np.float64, "C"))
    return lambda values: step(to_tensor(values)).numpy()


def _members_scores(scores: Callable[[NDArray[Any]], Floats], sets: NDArray[Any]) -> Floats:
    """A batch of `sets`, with the `scores` of each member in place of its numbers."""
    result, is_filled = np.zeros(sets.shape, np.float32), is_member(sets)
    result[..., 0] = is_filled
    result[is_filled, 1:] = scores(sets[is_filled, 1:].astype(np.float64, "C"))
    return result


class _WeightsFile:
    """Writes and reads some arrays as a safetensors file, in a tenth of the library's time.

    A fused learner publishes its weights every few milliseconds. So the library lays the file out
    once, and after that only the values are copied in and out.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._bytes = bytearray(safetensors.numpy.save(dict(arrays)))
        start = 8 + int.from_bytes(self._bytes[:8], "little")
        self._header, self._pairs = bytes(self._bytes[:start]), []
        for name, entry in json.loads(self._header[8:]).items():
            array, offset = arrays[name], start + entry["data_offsets"][0]
            self._pairs.append((array, np.ndarray(array.shape, array.dtype, self._bytes, offset)))

    def dump(self) -> bytes:
        """The file for the arrays as they are now. A value that is not finite is an error."""
        if not np.isfinite(np.concatenate([a for a, _ in self._pairs], None, dtype="f4")).all():
            raise diverged("a weight")
        for array, stored in self._pairs:
            stored[...] = array
        return bytes(self._bytes)

    def is_laid_out_like(self, file: bytes) -> bool:
        """Whether `file` has the same names, shapes and dtypes, in the same order."""
        return len(file) == len(self._bytes) and file.startswith(self._header)

    def load(self, file: bytes) -> None:
        """Overwrites the arrays from a file that is laid out alike."""
        self._bytes[:] = file
        for array, stored in self._pairs:
            array[...] = stored
