"""`learn.device`, with torch told which accelerators to find."""

import pytest
import torch

from replayflow import Config
from replayflow.pipeline.model import devices as accelerators
from replayflow.pipeline.model.devices import choose_device
from replayflow.pipeline.prepare.plan import plan
from replayflow.pipeline.roles import builder


@pytest.fixture
def machine(monkeypatch):
    def have(gpus=0, mps=False):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(accelerators, "why_unusable", lambda name: None)

    return have


@pytest.mark.parametrize(
    ("gpus", "mps", "expected"), [(2, True, "cuda:0"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_takes_the_best_that_there_is(machine, gpus, mps, expected):
    machine(gpus, mps)
    assert choose_device("auto") == torch.device(expected)


@pytest.mark.parametrize(("device", "gpus"), [("cuda", 0), ("mps", 0), ("cuda:1", 1), ("tpu", 1)])
def test_a_device_that_is_not_there_is_refused(machine, trainer, device, gpus):
    machine(gpus)
    with pytest.raises(ValueError, match=rf"learn\.device.*{device}"):
        trainer(settings={"learn.device": device}).train()


def test_a_learner_on_a_pool_may_have_a_device_that_this_machine_lacks(machine):
    machine()
    config = Config.load(env="CartPole-v1", set={"learn.device": "cuda", "learn.pool": "gpus"})
    assert plan(config).config.learn.device == "cuda"


def test_only_the_learner_is_given_the_device(machine, trainer, monkeypatch):
    machine()
    devices, make = [], builder.build_model

    def model(config, spaces, device="cpu"):
        devices.append(device)
        return make(config, spaces, device)

    monkeypatch.setattr(builder, "build_model", model)
    (result,) = trainer(settings={"learn.device": "auto"}).train()
    assert (result.state, sorted(devices)) == ("finished", ["auto", "cpu", "cpu", "cpu"])
