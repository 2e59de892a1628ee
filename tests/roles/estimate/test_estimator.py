"""Estimates from the logs of a small plant, against the returns that its policies truly have."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from replayflow.pipeline.roles.estimate.coding import Coding
from replayflow.pipeline.roles.estimate.estimator import Estimator
from replayflow.pipeline.roles.estimate.support import Support
from replayflow.pipeline.runs.held_out import ONGOING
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

    def __init__(self, gain, bias=0):
        self.gain, self.bias = gain, bias

    def act(self, obs):
        return (self.bias - self.gain * obs["obs"]).clip(-1, 1)


def played(policy, dither=0.0, episodes=30, steps=30):
    """The steps of a level that drifts, and that costs its distance from 0."""
    rng, rows = np.random.default_rng(0), []
    level = rng.uniform(-1, 1, (episodes, 1))
    for step in range(steps):
        action = (policy.act({"obs": level}) + rng.normal(0, dither, level.shape)).clip(-1, 1)
        after = level + 0.3 * action + rng.normal(0, 0.1, level.shape)
        rows.append(
            {"obs": level, "action": action, "reward": -abs(after[:, 0]), "next_obs": after}
        )
        rows[-1]["truncated"] = np.full(episodes, step == steps - 1)
        level = after
    steps = {name: np.concatenate(np.stack([row[name] for row in rows], 1)) for name in rows[0]}
    return steps | {"terminated": np.zeros_like(steps["truncated"])}


def true_return(policy):
    return played(policy, episodes=2000)["reward"].sum() / 2000


def test_verdicts_are_right_within_the_data_and_unknown_beyond_it():
    logs = played(Gain(1), dither=0.4, episodes=60)
    estimator = Estimator(SPACES, logs)
    for policy, verdict in [(Gain(1.6), "better"), (Gain(1, 0.35), "worse"), (Gain(-3), "unknown")]:
        found = estimator.estimate(policy)
        assert (found.verdict, found.coverage > 0.8) == (verdict, verdict != "unknown")
        assert found.logged_return == pytest.approx(logs["reward"].sum() / 60)
        if verdict != "unknown":
            low, high = found.estimate_ci
            assert low < true_return(policy) < high
            assert found.estimate == pytest.approx(true_return(policy), rel=0.2)


def test_logs_without_dither_give_no_verdict():
    estimator = Estimator(SPACES, played(Gain(0.5)))
    same, near, better = (estimator.estimate(Gain(gain)) for gain in (0.5, 0.6, 1.2))
    assert {same.verdict, near.verdict, better.verdict} == {"unknown"}
    assert same.estimate == pytest.approx(same.logged_return, rel=0.02)
    assert same.coverage > 0.95 and better.coverage < 0.5


def test_what_a_controller_remembers_is_not_taken_for_dither():
    logs = played(Gain(0.5))
    logs["action"] += np.random.default_rng(1).uniform(-0.4, 0.4, 30).repeat(30)[:, None]
    coding = Coding(SPACES, logs)
    support = Support(coding, torch.Generator().manual_seed(0))
    assert support.nearest(coding.steps.state, coding.steps.action)[1].float().mean() < 0.3


def test_a_gain_within_each_stretch_does_not_count_if_the_plant_drifts_away():
    """Heating less saves at once, and the cold that it brings costs only after many steps."""
    rng, level, rows = np.random.default_rng(0), 0.0, []
    for step in range(900):
        action = np.clip(-3 * level + rng.normal(0, 0.3), -1, 1)
        after = level + 0.004 * action + rng.normal(0, 0.01)
        rows.append(([level], [action], -action - 2 * abs(level), [after], step % 30 == 29, False))
        level = after
    names = ("obs", "action", "reward", "next_obs", "truncated", "terminated")
    logs = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    found = Estimator(SPACES, logs | {ONGOING: np.ones(900, bool)}).estimate(Gain(0, -0.4))
    assert found.estimate > found.logged_return and found.verdict == "unknown"
