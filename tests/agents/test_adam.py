"""Our Adam stands in for torch's."""

import copy
import subprocess
import sys

import torch
from torch import nn

from replayflow.pipeline.agents.adam import Adam
from tests.support.commands import ROOT


def test_it_takes_the_steps_of_torchs_own_with_frozen_and_unused_parameters():
    torch.manual_seed(0)
    ours = nn.ModuleList([nn.Conv1d(2, 3, 2), nn.Linear(4, 5), nn.Linear(5, 1)])
    ours[0].bias.requires_grad_(False)
    theirs = copy.deepcopy(ours)
    adam, oracle = Adam(ours.parameters(), 0.01), torch.optim.Adam(theirs.parameters(), 0.01)
    for step, inputs in enumerate(torch.randn(20, 7, 2, 5)):
        depth = 2 + step % 2  # The last layer has a gradient every other step.
        adam.descend(nn.Sequential(*ours[:depth])(inputs).square().mean())
        oracle.zero_grad()
        nn.Sequential(*theirs[:depth])(inputs).square().mean().backward()
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    torch.testing.assert_close(adam.state_dict()["state"], oracle.state_dict()["state"])


def test_the_built_in_agents_learn_without_loading_torchs_compiler():
    script = """
import sys
from tests.support.models import batch_for, build, stacked
for env, kind in [("CartPole-v1", "dqn"), ("Pendulum-v1", "td3"), ("Pendulum-v1", "sac")]:
    model = build(env, {"agent.kind": kind})
    model.learn(stacked(rows := batch_for(model)), rows["discount"][None])
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
