"""The backend that has a built-in agent's arithmetic done by its fused twin, on the CPU."""

import json
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from torch import nn

from replayflow.pipeline.agents.fused.agent import Columns
from replayflow.pipeline.agents.kinds import BUILT_IN
from replayflow.pipeline.agents.networks.encoders import AsFloat
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, diverged
from replayflow.pipeline.model.batchers import Batcher, Batches, Floats
from replayflow.pipeline.model.networks import Networks, to_tensor
from replayflow.pipeline.model.normalization.standardization import Standardize
from replayflow.pipeline.model.torch_backend import Backend, by_name
from replayflow.pipeline.spaces.arrays import Arrays
from replayflow.pipeline.spaces.spaces import Observations


class FusedBackend(Backend):
    """Preprocesses flat rows in numpy, and hands them to the twin with a sample in each column.

    numpy's warnings of overflow are off here, since a divergence gets an error of its own.
    """

    name = "fused"

    def __init__(self, config: Config, networks: Networks, batcher: Batcher) -> None:
        super().__init__(config, networks, batcher)
        self._twin = BUILT_IN[str(config.agent.kind)].fused_class()(networks.agent)
        self._spaces, preprocess = networks.spaces, networks.preprocess
        self._steps = dict(zip(preprocess.names, map(_in_numpy, preprocess.steps), strict=True))
        # A built-in agent changes its tensors only in place, so these views stay up to date.
        self._file = _WeightsFile({k: v.numpy() for k, v in networks.state_dict().items()})

    @np.errstate(all="ignore")
    def act(self, obs: Observations, exploration: Floats | None) -> NDArray[Any]:
        features = np.ascontiguousarray(self._features(obs).T)
        legal = None if self._spaces.mask is None else self._spaces.legal(obs, np).T
        if exploration is None:
            columns = self._twin.greedy(features, legal)
        else:
            columns = self._twin.act(features, legal, exploration)
        return columns.T.reshape(-1, *self._spaces.actions.vector_shape)

    @np.errstate(all="ignore")
    def priorities(self, batch: Batches) -> Floats:
        (columns,) = self._columns(batch, 1)
        return np.asarray(self._twin.priorities(columns))

    @np.errstate(all="ignore")
    def learn(self, batches: Batches, weights: Floats) -> tuple[Floats, dict[str, float]]:
        priorities, columns = np.empty_like(weights[:, 0]), self._columns(batches, len(weights))
        reports = list(map(self._twin.learn, columns, priorities, *weights.swapaxes(0, 1)))
        return priorities, {name: fmean(values) for name, values in by_name(reports).items()}

    def dump_weights(self) -> bytes:
        return self._file.dump()

    def load_weights(self, weights: bytes) -> None:
        if self._file.is_laid_out_like(weights):
            self._file.load(weights)
        else:
            super().load_weights(weights)

    def _features(self, obs: Arrays) -> Floats:
        """The preprocessed parts, flattened and side by side, as (batch, features)."""
        parts = [step(obs[name]) for name, step in self._steps.items()]
        flat = [values.reshape(len(values), -1) for values in parts]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    def _columns(self, batches: Batches, count: int) -> list[Columns]:
        """Each of `count` equally large batches, in the form that the twin takes."""

        def transposed(values: NDArray[Any]) -> NDArray[Any]:
            stacked = values.reshape(count, -1, *values.shape[1:])
            return np.ascontiguousarray(stacked.swapaxes(1, -1))

        spaces, rows = self._spaces, batches.rows
        choices, vectors = sum(spaces.actions.choices), spaces.actions.to_agent(rows)
        # The kernels index with these, and check no bounds.
        if choices and not 0 <= vectors.min() <= vectors.max() < choices:
            raise InputError("A row of the replay has an action outside the action space.")
        following = {part.name: rows[f"next_{part.name}"] for part in spaces.inputs}
        fields = (
            transposed(self._features(rows)),
            [None] * count if spaces.mask is None else transposed(spaces.legal(rows, np)),
            transposed(vectors.reshape(len(vectors), -1)),
            transposed(batches.reward),
            transposed(self._features(following)),
            [None] * count if spaces.mask is None else transposed(spaces.legal(following, np)),
            transposed(rows["discount"]),
        )
        return list(map(Columns, *fields))


def _in_numpy(step: nn.Module) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """A step of preprocessing as a function of numpy arrays.

    The common ones avoid torch, since for one step of a few instances a call into it would cost
    more than the whole network.
    """
    if isinstance(step, AsFloat):
        return np.asarray
    if isinstance(step, Standardize):
        mean, deviation = step.mean.numpy(), step.deviation.numpy()
        return lambda values: step.scaled(np.asarray(values - mean, np.float32), deviation)
    return lambda values: step(to_tensor(values)).numpy()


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
