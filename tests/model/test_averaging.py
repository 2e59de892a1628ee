"""The average of a run's recent weights."""

import pytest
import safetensors.torch
import torch

from replayflow.pipeline.model.averaging import blended, share_of_newest


def weights(value):
    return safetensors.torch.save({"w": torch.tensor(float(value)), "count": torch.tensor(value)})


@pytest.mark.parametrize("every", [10, 100])
def test_the_average_lags_an_eleventh_of_the_run_behind_however_often_it_is_fed(every):
    average = weights(0)
    for updates in range(every, 11_001, every):
        average = blended(average, weights(updates), share_of_newest(updates - every, updates))
    tensors = safetensors.torch.load(average)
    assert tensors["w"] == pytest.approx(10_000, abs=every) and tensors["count"] == 11_000
