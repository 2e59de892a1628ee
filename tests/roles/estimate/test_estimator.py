"""Estimates from the logs of a small plant, against the returns that its policies truly have."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow.pipeline.roles.estimate.estimator import Estimator
from replayflow.pipeline.spaces.spaces import Spaces

SPACES = Spaces.of(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,)))


@pytest.fixture(autouse=True)
def one_thread():
    """As in a run. With more, such small networks wait for a core that other tests have."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


class Gain:
    """A proportional controller."""

    def __init__(self, gain):
        self.gain = gain

    def act(self, obs):
        return (-self.gain * obs["obs"]).clip(-1, 1)


def played(gain, dither=0.0, episodes=30, steps=30):
    """The steps of a level that drifts, and that costs its distance from 0."""
    rng, rows = np.random.default_rng(0), []
    level = rng.uniform(-1, 1, (episodes, 1))
    for step in range(steps):
        action = (Gain(gain).act({"obs": level}) + rng.normal(0, dither, level.shape)).clip(-1, 1)
        after = level + 0.3 * action + rng.normal(0, 0.1, level.shape)
        rows.append(
            {"obs": level, "action": action, "reward": -abs(after[:, 0]), "next_obs": after}
        )
        rows[-1]["truncated"] = np.full(episodes, step == steps - 1)
        level = after
    steps = {name: np.concatenate(np.stack([row[name] for row in rows], 1)) for name in rows[0]}
    return steps | {"terminated": np.zeros_like(steps["truncated"])}


def true_return(gain):
    return played(gain, episodes=2000)["reward"].sum() / 2000


def test_verdicts_are_right_within_the_data_and_unknown_beyond_it():
    logs = played(1, dither=0.4, episodes=60)
    estimator = Estimator(SPACES, logs)
    for gain, verdict in [(1.6, "better"), (0.25, "worse"), (-3, "unknown")]:
        found = estimator.estimate(Gain(gain))
        assert (found.verdict, found.coverage > 0.8) == (verdict, verdict != "unknown")
        assert found.logged_return == pytest.approx(logs["reward"].sum() / 60)
        if verdict != "unknown":
            low, high = found.estimate_ci
            assert low < true_return(gain) < high
            assert found.estimate == pytest.approx(true_return(gain), rel=0.2)


def test_logs_without_dither_give_no_verdict():
    estimator = Estimator(SPACES, played(0.5))
    same, near, better = (estimator.estimate(Gain(gain)) for gain in (0.5, 0.6, 1.2))
    assert {same.verdict, near.verdict, better.verdict} == {"unknown"}
    assert same.estimate == pytest.approx(same.logged_return, rel=0.02)
    assert same.coverage > 0.95 and better.coverage < 0.5
