"""A stored run's policy, in the user's own loop and in `evaluate`."""

import numpy as np
import pytest

from replayflow import load_policy
from replayflow.pipeline.roles.evaluate.on_demand import evaluate
from replayflow.pipeline.runs.run import Run
from tests.support.simulators.basic import Counting, Masked, Sampled


def test_every_kind_of_observation_trains_and_aux_cannot_change_an_action(trainer, url, name):
    (result,) = trainer(Sampled, {"env.normalize_obs": True, "steps": 500}).train()
    assert result.learner_steps > 0
    policy, (obs, _) = load_policy(name, url=url), Sampled().reset(seed=0)
    action = policy.act(obs)
    assert action in Sampled.action_space
    assert (policy.act({**obs, "aux": obs["aux"] + 5}) == action).all()
    assert (policy.act({key: obs[key] for key in obs.keys() - {"aux"}}) == action).all()
    assert (policy.act({**obs, "dials": np.array([[1, 7], [2, 1]])}) != action).any()


def test_a_policy_takes_one_observation_or_a_batch_with_their_masks(trainer, url, name):
    trainer(Masked, {"steps": 400}).train()
    policy = load_policy(name, "last", url=url)
    assert policy.act([0.0], [0, 1, 0]) == 11
    assert policy.act([[0.0], [1.0]], [[1, 0, 0], [0, 0, 1]]).tolist() == [10, 12]
    with pytest.raises(ValueError, match="masks actions"):
        policy.act([0.0])
    with pytest.raises(ValueError, match=r"obs has shape \(2,\); expected \(1,\)"):
        policy.act([0.0, 1.0], [1, 1, 1])


class ShortOrLong(Counting):
    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.length = self.np_random.choice([1, 9])
        return result


def test_evaluation_does_not_favour_short_episodes(trainer, store, name, tmp_path):
    trainer(ShortOrLong, {"steps": 100, "eval.episodes": 1}).train()
    run, out = Run.open(store, name), tmp_path / "episodes.npz"
    summary = evaluate(run, "best", 400, 0, out)
    assert summary.episodes == 400 and summary.length_mean == pytest.approx(5, abs=0.6)
    assert evaluate(run, "best", 400, 0) == summary != evaluate(run, "best", 400, 1)
    steps = np.load(out)
    assert np.bincount(steps["episode"]).mean() == pytest.approx(summary.length_mean)
    assert steps["truncated"].sum() == 400 and (steps["next_obs"] == steps["obs"] + 1).all()


class Tallied(ShortOrLong):
    steps = 0

    def step(self, action):
        Tallied.steps += 1
        return super().step(action)


def test_evaluation_steps_a_simulator_only_for_the_episodes_that_count(trainer, store, name):
    trainer(Tallied, {"steps": 100, "eval.episodes": 1}).train()
    Tallied.steps = 0
    summary = evaluate(Run.open(store, name), "best", 50, 0)
    # Two instances take a step each, which shows that they do not repeat one another.
    assert Tallied.steps == 2 + round(50 * summary.length_mean)


def test_an_evaluation_checks_an_environment_that_it_is_given(trainer, store, name):
    trainer(Counting, {"steps": 100, "eval.episodes": 0}).train()
    run, shared = Run.open(store, name), {"env.id": "tests.support.simulators.basic:SharedClock"}
    with pytest.raises(ValueError, match="share state"):
        evaluate(run, "last", 4, 0, changes=shared)
    assert evaluate(run, "last", 1, 0, changes=shared).length_mean == 20
    learning = {"env.wrappers": "gymnasium.wrappers:NormalizeReward"}
    with pytest.raises(ValueError, match="changes rewards"):
        evaluate(run, "last", 4, 0, changes=learning)
    assert evaluate(run, "last", 4, 0, changes=learning | {"env.check": False}).episodes == 4
