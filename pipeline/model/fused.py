"""A `Model` whose agent's arithmetic is done by its fused twin."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from replayflow.pipeline.agents.fused.agent import Columns
from replayflow.pipeline.agents.fused.kernels import Floats
from replayflow.pipeline.agents.kinds import BUILT_IN
from replayflow.pipeline.config import Config
from replayflow.pipeline.errors import InputError, diverged
from replayflow.pipeline.model.model import Model, Rows, by_name, in_float32, to_tensor
from replayflow.pipeline.model.normalization.preprocessing import AsFloat
from replayflow.pipeline.model.normalization.standardization import Standardize
from replayflow.pipeline.model.weights_file import WeightsFile
from replayflow.pipeline.spaces.spaces import Observations, Spaces


class FusedModel(Model):
    backend = "fused"

    @in_float32()
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self._twin = BUILT_IN[str(config.agent.kind)].fused_class()(self.agent)
        steps = dict(zip(self.preprocess.names, self.preprocess.steps, strict=True))
        self._steps = {name: _in_numpy(step) for name, step in steps.items()}
        # A built-in agent changes its tensors only in place, so these views stay true.
        self._file = WeightsFile(
            {name: tensor.numpy() for name, tensor in self.state_dict().items()}
        )

    def dump_weights(self) -> bytes:
        if (weights := self._file.dump()) is None:
            raise diverged("a weight")
        return weights

    def load_weights(self, weights: bytes) -> None:
        if not self._file.load(weights):
            super().load_weights(weights)

    @np.errstate(all="ignore")  # A divergence gets an error of its own.
    def _choose(self, obs: Observations, exploration: Floats | None) -> NDArray[Any]:
        features = np.ascontiguousarray(self._features(obs).T)
        legal = None if self.spaces.mask is None else self.spaces.legal(obs, np).T
        if exploration is None:
            columns = self._twin.greedy(features, legal)
        else:
            columns = self._twin.act(features, legal, exploration)
        return columns.T.reshape(-1, *self.spaces.actions.vector_shape)

    @np.errstate(all="ignore")
    def _priorities(self, rows: Rows) -> NDArray[np.float32]:
        (batch,) = self._columns(rows, 1)
        return np.asarray(np.abs(self._twin.errors(batch)).mean(axis=0))

    @np.errstate(all="ignore")
    def _learn(
        self, rows: Rows, weights: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], Mapping[str, float]]:
        priorities, batches = np.empty_like(weights[:, 0]), self._columns(rows, len(weights))
        reports = list(map(self._twin.learn, batches, priorities, *weights.swapaxes(0, 1)))
        return priorities, {name: fmean(values) for name, values in by_name(reports).items()}

    def _features(self, obs: Rows) -> Floats:
        """Every part, flattened, side by side."""
        parts = [step(obs[name]) for name, step in self._steps.items()]
        flat = [values.reshape(len(values), -1) for values in parts]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    def _columns(self, rows: Rows, batches: int) -> list[Columns]:
        def turned(values: NDArray[Any]) -> NDArray[Any]:
            stacked = values.reshape(batches, -1, *values.shape[1:])
            return np.ascontiguousarray(stacked.swapaxes(1, -1))

        spaces = self.spaces
        choices, vectors = sum(spaces.actions.choices), spaces.actions.to_agent(rows)
        if choices and not 0 <= vectors.min() <= vectors.max() < choices:  # The kernels trust them.
            raise InputError("A row of the replay has an action outside the action space.")
        following = {part.name: rows[f"next_{part.name}"] for part in spaces.inputs}
        fields = (
            turned(self._features(rows)),
            [None] * batches if spaces.mask is None else turned(spaces.legal(rows, np)),
            turned(vectors.reshape(len(vectors), -1)),
            turned(self.reward_unit.normalized(rows["reward"], rows["discount"])),
            turned(self._features(following)),
            [None] * batches if spaces.mask is None else turned(spaces.legal(following, np)),
            turned(rows["discount"]),
        )
        return list(map(Columns, *fields))


def _in_numpy(step: nn.Module) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """For one step of a few instances, a call into torch would cost more than the network."""
    if isinstance(step, AsFloat):
        return np.asarray
    if isinstance(step, Standardize):
        mean, deviation = step.mean.numpy(), step.deviation.numpy()
        return lambda values: step.scaled(np.asarray(values - mean, np.float32), deviation)
    return lambda values: step(to_tensor(values)).numpy()
