"""A file for `--publish` that could not work is refused before anything is stored or trained."""

import pytest
import torch
from gymnasium import spaces

from replayflow import Trainer
from replayflow.pipeline.errors import InputError
from replayflow.pipeline.runs.run import Run, find
from tests.support.simulators.dials import Dial, Till


class Ninth(torch.nn.Module):
    """A policy for one observed number, which takes the action 9 where that is negative."""

    def forward(self, obs):
        return 9 * (obs @ torch.ones(1) < 0).long()


class Wide(Till):
    observation_space = spaces.Box(0, 1000, (3,))

    def reset(self, **arguments):
        return super().reset(**arguments)[0].repeat(3), {}

    def step(self, action):
        obs, *rest = super().step(action)
        return obs.repeat(3), *rest


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    file, batch = tmp_path_factory.mktemp("policy") / "policy.pt2", {0: torch.export.Dim("batch")}
    program = torch.export.export(Ninth(), (torch.zeros(2, 1),), dynamic_shapes=(batch,))
    torch.export.save(program, file)
    return file


@pytest.mark.parametrize("kind", ["sweep", "group", "run"])
@pytest.mark.parametrize("env", [Wide, Dial], ids=["other observations", "other choices"])
def test_another_environments_policy_is_refused(trainer, store, name, policy, kind, env):
    made = trainer(env, {"publish": policy}, runs=2 if kind == "group" else None)
    with pytest.raises(InputError, match="is not a policy for this environment"):
        made.sweep("learn.lr=[0.1, 0.2]") if kind == "sweep" else made.train()
    assert find(store, name) is None


def test_a_policy_that_fits_is_taken(new_run, policy):
    assert new_run({"publish": policy}, Till).record.ready


def test_a_place_that_cannot_be_written_is_refused(trainer, policy):
    with pytest.raises(InputError, match="no folder that can be written"):
        trainer(Dial, {"publish": policy / "below" / "policy.pt2"}).sweep("learn.lr=[0.1]")


def test_a_resume_is_refused_before_it_takes_the_run_over(trainer, store, url, name, policy):
    trainer(Dial, {"steps": 100}).train()
    with pytest.raises(InputError, match="is not a policy for this environment"):
        Trainer.resume(name, steps=900, set={"publish": policy}, url=url)
    assert Run.open(store, name).term == 1
