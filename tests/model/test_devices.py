"""A GPU that torch lists but cannot compute on."""

import pytest
import torch

from replayflow.pipeline.envs.seeding import own_globals
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.model.devices import check_device, choose_device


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


@pytest.mark.skipif(torch.cuda.is_available(), reason="This machine's GPU may work.")
def test_a_command_tries_it_in_another_process_and_so_holds_no_context():
    with pytest.raises(
        InputError, match=r"learn\.device is cuda, which torch .* cannot use"
    ) as error:
        check_device("cuda")
    assert "no kernel image" not in str(error.value)


def test_checks_and_evaluations_leave_a_gpus_generators_alone(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    draws = []
    for _ in range(2):
        with own_globals(7):
            draws.append(torch.rand(1).item())
    assert draws[0] == draws[1] and not seeds
