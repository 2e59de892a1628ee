"""A schedule in `learn.lr`."""

import numpy as np
import pytest

from replayflow import Agent, Config, Trainer
from replayflow.pipeline.roles.evaluate.weights import load_model
from replayflow.pipeline.runs.run import Run
from tests.support.models import QUANTILES, batch_for, build, stacked


@pytest.mark.parametrize(
    "agent", [{"learn.backend": "fused"}, {"learn.backend": "torch"}, {"agent.kind": QUANTILES}]
)
@pytest.mark.parametrize(("clock", "rate"), [(0, 0), (25, 0.01), (100, 0.04), (10**9, 0.04)])
def test_adams_first_step_is_the_schedules_rate(agent, clock, rate):
    model = build("CartPole-v1", agent | {"learn.lr": {"start": 0, "end": 0.04, "steps": 100}})
    before = [parameter.detach().clone() for parameter in model.networks.parameters()]
    model.learn(stacked(batch_for(model)), np.ones((1, 8), np.float32), clock)
    moves = [
        (new - old).abs().max()
        for new, old in zip(model.networks.parameters(), before, strict=True)
    ]
    assert max(moves).item() == pytest.approx(rate, abs=1e-5)


def test_a_schedule_goes_on_from_where_it_was_after_a_resume(trainer, store, name, tmp_path):
    def values():
        obs = {"obs": np.linspace(-0.05, 0.05, 32, dtype=np.float32).reshape(8, 4)}
        return load_model(Run.open(store, name), "last").values(obs)

    trainer(settings={"steps": 600, "learn.lr": {"start": 0.01, "end": 0, "steps": 600}}).train()
    before = values()
    (result,) = Trainer.resume(name, steps=1000, url=store.url, home=tmp_path).result()
    assert result.env_steps >= 1000
    assert values() == pytest.approx(before, rel=1e-4)


def test_a_run_from_another_goes_on_with_its_schedule_unless_given_one(trainer, new_run, name):
    falling = {"start": 0.01, "end": 0.002, "steps": 4000}
    (first,) = trainer(settings={"learn.lr": falling}).train()
    inherited = new_run({"from_run": name}, name=f"{name}-next").config.learn.lr
    assert inherited.start == pytest.approx(0.01 - 0.008 * first.env_steps / 4000)
    assert (inherited.end, inherited.steps) == (0.002, 4000 - first.env_steps)
    given = new_run({"from_run": name, "learn.lr": falling}, name=f"{name}-own").config.learn.lr
    assert dict(given) == falling


class Tabular(Agent):
    forward = priorities = learn = None


def test_a_schedule_is_refused_where_it_could_do_nothing():
    falling = {"start": 1, "end": 0, "steps": 9}
    with pytest.raises(ValueError, match="no optimizer"):
        build("CartPole-v1", {"agent.kind": Tabular, "learn.lr": falling})
    for schedule in ({"start": 0, "end": 0, "steps": 9}, {"start": 1, "end": 0}):
        with pytest.raises(ValueError, match=r"learn\.lr"):
            Config.load(learn={"lr": schedule})


WHOLE_RUN = {"start": 0, "end": 0.04, "steps": "run"}


@pytest.mark.parametrize(
    ("limits", "rate"),
    [({"steps": 400}, 0.01), ({"steps": 800}, 0.005), ({"max_time": 60}, 4e-6)],
)
def test_a_schedule_over_the_whole_run_ends_at_the_limit_that_the_run_has_now(limits, rate):
    model = build("CartPole-v1", {"learn.lr": WHOLE_RUN, **limits})
    model.learn(stacked(batch_for(model)), np.ones((1, 8), np.float32), 100)
    assert model.agent.value_optimizer.lr == pytest.approx(rate)


@pytest.mark.parametrize(("clock", "entropy"), [(0, -1), (25, -2), (100, -5)])
def test_sacs_target_entropy_falls_with_the_rate(clock, entropy):
    settings = {"agent.kwargs.target_entropy": -1, "agent.kwargs.entropy_fall": 4}
    settings |= {"agent.kind": "sac", "learn.lr": {"start": 0.01, "end": 0, "steps": 100}}
    model = build("Pendulum-v1", settings)
    model.learn(stacked(batch_for(model)), np.ones((1, 8), np.float32), clock)
    assert model.agent.target_entropy == pytest.approx(entropy)
