"""Pure functions, on numbers worked out on paper."""

import numpy as np
import pytest
import torch
from torch import distributions

from replayflow import Config
from replayflow.pipeline.agents.losses import td_targets, weighted_mean
from replayflow.pipeline.agents.sac import squashed_gaussian
from replayflow.pipeline.replay.priorities import annealed_beta, importance_weights
from replayflow.pipeline.roles.collect.exploration import exploration


def test_each_loss_is_multiplied_by_its_own_weight():
    weights = importance_weights(np.float32([1, 4]), beta=1)
    assert weights.tolist() == [1, 0.25]
    assert weighted_mean(torch.tensor([1.0, 3.0]), torch.from_numpy(weights)) == 0.875
    with pytest.raises(ValueError, match="a weight for each loss"):
        weighted_mean(torch.tensor([[1.0], [3.0]]), torch.from_numpy(weights))


def test_td_targets():
    reward, discount, following = torch.tensor([[2, 2], [0.5, 0], [4, 4]])
    assert td_targets(reward, discount, following).tolist() == [4, 2]
    with pytest.raises(ValueError, match="one value for each sample"):
        td_targets(reward, discount, following[:, None])


def test_beta_rises_to_1_and_stays():
    assert [annealed_beta(0.4, 1000, n) for n in (0, 500, 2000)] == pytest.approx([0.4, 0.7, 1])
    assert annealed_beta(0.4, 0, 500) == 0.4


def explore(collector, num_envs=1, env_steps=0, discrete=True, **settings):
    return exploration(Config.load(collect=settings), discrete, collector, num_envs, env_steps)


def test_the_ladder_spans_all_instances():
    ladder = pytest.approx([0.4, 0.0162, 0.000655], rel=2e-3)
    assert explore(0, 3, collectors=1).tolist() == ladder
    assert [explore(number, collectors=3)[0] for number in range(3)] == ladder
    assert explore(0, collectors=1).tolist() == pytest.approx([0.4])
    both = np.concatenate([explore(number, 4, collectors=2) for number in range(2)])
    assert sorted(both, reverse=True) == pytest.approx(0.4 ** (1 + np.arange(8)))


def test_joiners_get_places_of_their_own():
    values = np.concatenate([explore(number, 4, discrete=False) for number in range(6)])
    assert len(set(values)) == 24 and values.min() > 0.0499 and values.max() <= 0.5


def test_exploration_by_collector_and_on_a_schedule():
    assert explore(1, 2, collectors=2, exploration=[0.5, 0.25]).tolist() == [0.25, 0.25]
    schedule = {"start": 1, "end": 0.5, "steps": 100}
    assert [explore(0, 1, n, exploration=schedule)[0] for n in (0, 50, 999)] == [1, 0.75, 0.5]


def test_the_squashed_gaussians_density_is_torchs():
    mean, log_std, noise = (
        torch.randn(3, 50, 2, generator=torch.Generator().manual_seed(0)).double() / 2
    )
    action, log_prob = squashed_gaussian(mean, log_std, noise)
    normal = distributions.Normal(mean, log_std.exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    assert torch.allclose(log_prob, squashed.log_prob(action).sum(dim=1))
