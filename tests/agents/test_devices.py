"""A GPU that torch lists but cannot compute on."""

import pytest
import torch

from pipeline.agents.devices import choose_device
from pipeline.errors import InputError


@pytest.fixture(autouse=True)
def unusable_gpu(monkeypatch):
    def no_kernels(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with a flag.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", no_kernels)


def test_auto_takes_the_cpu_and_says_why():
    with pytest.warns(UserWarning, match="on cpu.*cuda:0.*no kernel image"):
        assert choose_device("auto") == torch.device("cpu")


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_asking_for_it_is_refused_with_the_cause(name):
    with pytest.raises(InputError, match=rf"learn\.device is {name}.*no kernel image"):
        choose_device(name)
