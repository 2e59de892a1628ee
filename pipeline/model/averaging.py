"""Averages a run's recent weights, which evens out the noise of its last updates.

This is stochastic weight averaging (Izmailov et al. 2018), with the polynomial decay of Shamir and
Zhang (2013). The weights at update t count in proportion to t^9, so the average lags about a tenth
of the run behind, however long that turns out to be.
"""

import safetensors.torch

from replayflow.pipeline.model.torch_backend import dump_tensors

_DECAY = 10


def share_of_newest(updates_before: int, updates: int) -> float:
    """The share that the weights at `updates` get, in an average that went to `updates_before`."""
    return 1 - (updates_before / updates) ** _DECAY


def blended(old: bytes, new: bytes, share: float) -> bytes:
    """The weights that lie `share` of the way from `old` to `new`. Counts and flags are `new`'s."""
    before = safetensors.torch.load(old)
    return dump_tensors(
        {
            name: before[name].lerp(values, share) if values.is_floating_point() else values
            for name, values in safetensors.torch.load(new).items()
        }
    )
