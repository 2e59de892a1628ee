"""Every agent, space and kind of row learns on a device other than the CPU.

torch's `meta` device has shapes but no values. Like a GPU, it refuses to mix with a CPU's tensor.
"""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from replayflow import Config
from replayflow.pipeline.model.backends import torch_model
from replayflow.pipeline.rows.kinds import row_kind
from replayflow.pipeline.spaces.spaces import Spaces
from tests.support.models import QUANTILES, stacked

aten = torch.ops.aten
BOX = spaces.Box(-1, 1, (2,))
OBSERVATION = {
    "wide": spaces.Box(-9, 9, (3,), np.float64),
    "count": spaces.Box(0, 9, (), np.int32),
    "kind": spaces.MultiDiscrete([2, 3]),
    "picture": spaces.Box(0, 255, (8, 8), np.uint8),
    "grid": spaces.MultiBinary((8, 8, 2)),
}
FLAGS = spaces.MultiBinary(3)
CHOICES = [
    (spaces.Discrete(3), None),
    (spaces.Discrete(3), spaces.Box(0, 1, (3,), np.int8)),
    (spaces.MultiBinary(3), spaces.Box(0, 2, (3,), np.int8)),
    (spaces.Dict(a=spaces.Discrete(3), b=spaces.Discrete(2)), spaces.Dict(a=FLAGS)),
    (spaces.Tuple([spaces.Discrete(3)] * 2), spaces.Tuple([FLAGS] * 2)),
]
CONTINUOUS = [(BOX, None), (spaces.Dict(a=spaces.Discrete(3), b=BOX), spaces.Dict(a=FLAGS))]
CASES = [
    *(("dqn", *case, memory) for case in CHOICES for memory in (0, 4)),
    *((kind, *case, memory) for kind in ("sac", "td3") for case in CONTINUOUS for memory in (0, 4)),
    (QUANTILES, *CHOICES[1], 0),
]


class LikeAGpu(TorchDispatchMode):
    """Refuses what a GPU would, and gives ones where values are read back to the CPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        if not any(one.is_meta for one in tensors):
            return function(*args, **kwargs)
        if function is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        for one in tensors:
            assert one.is_meta or one.ndim == 0, f"{function} mixes devices"
            assert not (one.is_meta and one.dtype == torch.float64), "Apple's GPUs lack float64"
        return function(*args, **kwargs)


@pytest.mark.parametrize(("kind", "action", "mask", "memory"), CASES)
def test_a_learner_keeps_every_tensor_on_its_device(kind, action, mask, memory):
    masks = {} if mask is None else {"action_mask": mask}
    found = Spaces.of(spaces.Dict(OBSERVATION | masks), action)
    config = Config.load(
        agent={"kind": kind, "hidden": [4], "filters": 2, "memory": memory},
        env={"normalize_obs": True},
        replay={"sequence": 4, "burn_in": 1} if memory else {},
    )
    schema = row_kind(config).schema(found).items()
    rows = {name: np.ones((5, *shape), dtype) for name, (shape, dtype) in schema}
    rows |= {"length": np.full(5, 3, np.int32)} if memory else {}
    model = torch_model(config, found, "meta")
    with LikeAGpu():
        for size in (1, 2):
            model.fit_observations(rows, {name: values[0] for name, values in rows.items()})
            model.fit_rewards([rows | {"reward": size * rows["reward"]}])
        weights = np.ones((2, 5), np.float32)
        priorities, metrics = model.learn(stacked(rows, rows), weights, 0, weights[0])
        assert (priorities.shape, model.priorities(rows).shape) == ((2, 5), (5,))
    assert "loss" in metrics
    assert all(parameter.is_meta for parameter in model.networks.parameters())
