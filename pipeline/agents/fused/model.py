"""A `Model` whose agent's arithmetic is done by its fused twin."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from torch import Tensor

from pipeline.agents.agent import Observation
from pipeline.agents.fused.agent import Columns, FusedAgent
from pipeline.agents.fused.dqn import FusedDQN
from pipeline.agents.fused.kernels import Floats
from pipeline.agents.fused.sac import FusedSAC
from pipeline.agents.fused.td3 import FusedTD3
from pipeline.agents.model import Model, Rows, diverged, in_float32, to_tensor
from pipeline.agents.preprocessing import AsFloat
from pipeline.config import Config
from pipeline.envs.spaces import Observations, Spaces
from pipeline.errors import InputError

_TWINS: Mapping[str, Callable[[Any], FusedAgent]] = {
    "dqn": FusedDQN,
    "td3": FusedTD3,
    "sac": FusedSAC,
}


class FusedModel(Model):
    backend = "fused"

    @in_float32()
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self._twin = _TWINS[str(config.agent.kind)](self.agent)
        steps = zip(self.preprocess.names, self.preprocess.steps, strict=True)
        self._steps = [(name, None if isinstance(step, AsFloat) else step) for name, step in steps]
        # A built-in agent changes its tensors only in place, so these views stay true.
        self._arrays = {name: tensor.numpy() for name, tensor in self.state_dict().items()}

    def dump_weights(self) -> bytes:
        values = np.concatenate(list(self._arrays.values()), axis=None, dtype=np.float32)
        if not np.isfinite(values).all():
            raise diverged("a weight")
        return safetensors.numpy.save(self._arrays)

    def load_weights(self, weights: bytes) -> None:
        stored = safetensors.numpy.load(weights)
        if _shapes(stored) != _shapes(self._arrays):
            super().load_weights(weights)  # It names the difference.
        for name, values in stored.items():
            self._arrays[name][...] = values

    def _choose(self, raw: Observations, exploration: Floats | None) -> NDArray[Any]:
        # For a part that only becomes floats, a call into torch would cost more than the network.
        parts = [step(to_tensor(raw[k])).numpy() if step else raw[k] for k, step in self._steps]
        rows = [values.reshape(len(values), -1).T for values in parts]
        obs = np.ascontiguousarray(np.concatenate(rows), np.float32)
        legal = None if self.spaces.mask is None else self.spaces.legal(raw, np).T
        if exploration is None:
            columns = self._twin.greedy(obs, legal)
        else:
            columns = self._twin.act(obs, legal, exploration)
        return columns.T.reshape(-1, *self.spaces.actions.vector_shape)

    @np.errstate(all="ignore")
    def _priorities(self, tensors: Mapping[str, Tensor]) -> NDArray[np.float32]:
        (batch,) = self._columns(tensors, 1)
        return np.asarray(np.abs(self._twin.errors(batch)).mean(axis=0))

    @np.errstate(all="ignore")  # A divergence gets its own error, from the priorities.
    def _learn(
        self, tensors: Mapping[str, Tensor], weights: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], Mapping[str, float]]:
        priorities, batches = np.empty_like(weights), self._columns(tensors, len(weights))
        losses = list(map(self._twin.learn, batches, weights, priorities))
        return priorities, {"loss": sum(losses) / len(losses)}

    def _columns(self, tensors: Mapping[str, Tensor], batches: int) -> list[Columns]:
        def turned(values: NDArray[Any]) -> NDArray[Any]:
            stacked = values.reshape(batches, -1, *values.shape[1:])
            return np.ascontiguousarray(stacked.swapaxes(1, -1))

        obs, action, reward, next_obs, discount = self._transitions(tensors)
        choices, vectors = sum(self.spaces.actions.choices), action.numpy()
        if choices and not 0 <= vectors.min() <= vectors.max() < choices:  # The kernels trust them.
            raise InputError("A row of the replay has an action outside the action space.")
        fields = (
            turned(_features(obs)),
            turned(vectors.reshape(len(vectors), -1)),
            turned(reward.numpy()),
            turned(_features(next_obs)),
            [None] * batches if next_obs.legal is None else turned(next_obs.legal.numpy()),
            turned(discount.numpy()),
        )
        return list(map(Columns, *fields))


def _features(obs: Observation) -> Floats:
    """What the default encoder gives for parts that are no images."""
    parts = [values.numpy().reshape(len(values), -1) for values in obs.parts.values()]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _shapes(arrays: Rows) -> dict[str, tuple[int, ...]]:
    return {name: values.shape for name, values in arrays.items()}
