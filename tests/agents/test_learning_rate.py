import numpy as np
import pytest
import torch

from pipeline.roles.policy import load_model
from pipeline.runs.run import Run
from replayflow import Agent, Config, Trainer
from tests.agents.models import batch_for, build, stacked
from tests.agents.test_model import QUANTILES


@pytest.mark.parametrize(
    "agent", [{"learn.backend": "fused"}, {"learn.backend": "torch"}, {"agent.kind": QUANTILES}]
)
@pytest.mark.parametrize(("clock", "rate"), [(0, 0), (25, 0.01), (100, 0.04), (10**9, 0.04)])
def test_adams_first_step_is_the_schedules_rate(agent, clock, rate):
    model = build("CartPole-v1", agent | {"learn.lr": {"start": 0, "end": 0.04, "steps": 100}})
    before = [parameter.detach().clone() for parameter in model.parameters()]
    model.learn(stacked(batch_for(model)), np.ones((1, 8), np.float32), clock)
    moves = [(new - old).abs().max() for new, old in zip(model.parameters(), before, strict=True)]
    assert max(moves).item() == pytest.approx(rate, abs=1e-5)


def test_a_schedule_goes_on_from_where_it_was_after_a_resume(trainer, store, name, tmp_path):
    def weights():
        return load_model(Run.open(store, name), "last").agent.q.state_dict()

    trainer(settings={"steps": 600, "learn.lr": {"start": 0.01, "end": 0, "steps": 600}}).train()
    before = weights()
    (result,) = Trainer.resume(name, steps=1000, url=store.url, home=tmp_path).result()
    assert result.env_steps >= 1000
    assert all(torch.equal(before[key], values) for key, values in weights().items())


class Tabular(Agent):
    forward = priorities = learn = None


def test_a_schedule_is_refused_where_it_could_do_nothing():
    falling = {"start": 1, "end": 0, "steps": 9}
    with pytest.raises(ValueError, match="no optimizer"):
        build("CartPole-v1", {"agent.kind": Tabular, "learn.lr": falling})
    for schedule in ({"start": 0, "end": 0, "steps": 9}, {"start": 1, "end": 0}):
        with pytest.raises(ValueError, match=r"learn\.lr"):
            Config.load(learn={"lr": schedule})
