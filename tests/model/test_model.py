"""A model acts, learns and is stored alike for every agent."""

import numpy as np
import pytest
import torch
from torch import nn

from replayflow.pipeline.model.model import example_inputs
from tests.support.models import QUANTILES, batch_for, build, fit, moody, stacked
from tests.support.simulators.basic import Masked, Sampled

AGENTS = [
    ("CartPole-v1", {}),
    ("CartPole-v1", {"agent.kwargs.dueling": False}),
    ("CartPole-v1", {"agent.kind": QUANTILES}),
    ("Pendulum-v1", {"agent.kind": "td3"}),
    ("Pendulum-v1", {"agent.kind": "sac", "env.normalize_obs": True}),
    ("CartPole-v1", {"learn.backend": "fused"}),
    ("Pendulum-v1", {"learn.backend": "fused", "agent.kind": "td3"}),
    ("Pendulum-v1", {"learn.backend": "fused", "agent.kind": "sac"}),
]


def learn(model, rows, weights=None):
    torch.manual_seed(0)
    weights = np.ones(8, np.float32) if weights is None else weights
    model.learn(stacked(rows, rows), np.stack([weights, weights]))
    return model.dump_weights()


@pytest.mark.parametrize(("env", "settings"), AGENTS)
def test_a_restored_agent_goes_on_exactly_like_the_original(env, settings):
    original, restored, without_optimizer = (build(env, settings) for _ in range(3))
    rows = batch_for(original)
    weights = learn(original, rows)
    restored.load_weights(weights)
    restored.load_training(original.dump_training())
    without_optimizer.load_weights(weights)
    assert learn(original, rows) == learn(restored, rows) != learn(without_optimizer, rows)


@pytest.mark.parametrize(("env", "settings"), AGENTS)
def test_a_sample_of_weight_0_teaches_nothing(env, settings):
    rows, weights = batch_for(build(env, settings)), np.float32([0, 1, 1, 1, 1, 1, 1, 1])

    def after(changed_row):
        rewards = rows["reward"] - 50 * (np.arange(8, dtype=np.float32) == changed_row)
        return learn(build(env, settings), {**rows, "reward": rewards}, weights)

    assert after(None) == after(0) != after(1)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_unit_of_reward_reaches_collectors_whose_priorities_are_in_the_environments(env):
    def priorities(factor):
        learner, collector = build(env), build(env)
        rows = batch_for(learner)
        rows["reward"] *= factor
        fit(learner, rows)
        collector.load_weights(learn(learner, rows))
        assert learner.networks.reward_unit.size == collector.networks.reward_unit.size != 1
        return collector.priorities(rows)

    assert priorities(1024) == pytest.approx(priorities(4) * 256, rel=1e-4)


def test_a_users_agent_gets_rewards_as_they_are():
    model = build("CartPole-v1", {"agent.kind": QUANTILES})
    assert not fit(model, batch_for(model) | {"reward": np.full(8, 1000)})
    assert model.networks.reward_unit.size == 1


def set_values(network, values):
    with torch.no_grad():
        network[1][-1].weight.zero_()
        network[1][-1].bias.copy_(torch.tensor(values))


def test_a_forbidden_action_is_not_taken_explored_or_used_in_the_target():
    model = build(Masked, {"agent.kwargs.dueling": False})
    set_values(model.agent.q, [1.0, 100.0, 2.0])
    set_values(model.agent.target.network, [30.0, 200.0, 20.0])
    rows = batch_for(model, 400)
    rows["action_mask"][:, 1] = rows["next_action_mask"][:, 1] = False
    assert set(model.act(rows)) == {12}
    assert set(model.act(rows, np.ones(400, np.float32))) == {10, 12}
    # Double DQN: the online network chooses the third action, and the target network values it.
    assert model.priorities(rows).tolist() == (rows["reward"] + 0.5 * 20 - 1).tolist()


def test_an_actor_that_is_stuck_at_a_bound_comes_back():
    model = build("Pendulum-v1", {"agent.kind": "td3", "learn.lr": 0.05})
    set_values(model.agent.actor[0], [20.0])
    rows = batch_for(model)
    assert (model.act(rows) == 2).all()
    for _ in range(100):
        learn(model, rows)
    assert (model.act(rows) < 1.99).all()


@pytest.mark.parametrize("kind", ["td3", "sac"])
def test_actions_and_their_noise_are_scaled_to_the_bounds(kind):
    model = build(Sampled, {"agent.kind": kind})
    ends = model.spaces.actions.to_env(np.array([[-1.0, -1], [0, 0], [1, 1]]))
    assert ends.tolist() == [[0, -3], [5, -1], [10, 1]]
    assert model.spaces.actions.to_agent({"action": ends}).tolist() == [[-1, -1], [0, 0], [1, 1]]
    obs = example_inputs(model.spaces, 4000)
    wild = model.act(obs, np.full(4000, 5, np.float32))
    assert (wild.min(axis=0).tolist(), wild.max(axis=0).tolist()) == ([0, -3], [10, 1])
    noisy = []
    for scale in (0, 0.01):
        torch.manual_seed(0)
        noisy.append(model.act(obs, np.full(4000, scale, np.float32)))
    assert (noisy[1] - noisy[0]).std(axis=0) == pytest.approx([0.05, 0.02], rel=0.1)


def test_discrete_observations_are_one_hot_from_their_start():
    model = build(Sampled)
    raw = {name: torch.from_numpy(v) for name, v in example_inputs(model.spaces, 1).items()}
    raw |= {"obs.inner.choice": torch.tensor([1]), "obs.dials": torch.tensor([[[1, 5], [2, 0]]])}
    parts = model.networks.preprocess(raw).parts
    assert parts["obs.inner.choice"].tolist() == [[0, 0, 1]]
    assert parts["obs.dials"].tolist() == [[0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 0]]
    assert "obs.aux" not in parts


def test_buffers_reach_the_target_and_collectors_which_act_in_evaluation_mode():
    settings = {"agent.network": moody, "agent.kind": "td3"}
    learner, collector = (build("Pendulum-v1", settings) for _ in range(2))
    rows = batch_for(learner)
    collector.load_weights(learn(learner, rows))
    means = [
        next(m for m in network.modules() if isinstance(m, nn.BatchNorm1d)).running_mean
        for network in (
            learner.agent.actor,
            learner.agent.target_actor,
            collector.agent.actor,
        )
    ]
    assert means[0].any() and means[0].equal(means[1]) and means[0].equal(means[2])
    assert not any(module.training for module in learner.agent.target_actor.network.modules())
    one = {"obs": rows["obs"][:1]}
    assert collector.act(one) == pytest.approx(collector.act(rows)[:1], abs=1e-6)


def test_a_users_loss_may_be_a_number_or_a_tensor():
    model, losses = build("CartPole-v1", {"agent.kind": QUANTILES}), iter([0, torch.ones(1), 5.0])
    model.agent.learn = lambda batch, weights: (weights, {"loss": next(losses)})
    _, metrics = model.learn(stacked(*[batch_for(model)] * 3), np.ones((3, 8), np.float32))
    assert metrics == {"loss": 2}


def test_weights_that_have_diverged_are_not_written():
    model = build("CartPole-v1", {"agent.kwargs.dueling": False})
    set_values(model.agent.q, [np.nan, 0])
    with pytest.raises(ValueError, match="diverged"):
        model.dump_weights()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.kind": "dqm"}, "Did you mean 'dqn'"),
        ({"agent.kind": "SAC"}, "cannot take this environment's Discrete actions"),
        ({"agent.kind": Masked}, "not a subclass of replayflow.Agent"),
        ({"agent.kwargs.duelling": True}, "Did you mean 'dueling'"),
        ({"agent.kwargs.target_rate": 2}, "target_rate: should be less than or equal to 1"),
        ({"agent.network": lambda shape: nn.Flatten(0)}, r"expected \(2, features\)"),
        ({"collect.exploration": 1.5}, "an epsilon is from 0 to 1"),
    ],
)
def test_an_agent_that_cannot_work_is_refused_at_the_start(settings, message):
    with pytest.raises(ValueError, match=message):
        build("CartPole-v1", settings)
