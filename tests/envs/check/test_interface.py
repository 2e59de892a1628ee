"""The thorough check refuses only what would harm training."""

import numpy as np
import pytest
from gymnasium import spaces

from replayflow import Config, validate_env
from replayflow.pipeline.envs.check.checks import check_env


class Showing:
    """Shows `first`, and from its 20th step on `later`."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, first, later=None):
        self.observation_space, self.steps = space, 0
        self.first, self.later = first, first if later is None else later

    def reset(self, seed=None):
        return self.first, {}

    def step(self, action):
        self.steps += 1
        return self.first if self.steps < 20 else self.later, 0.0, self.steps % 5 == 0, False, {}


@pytest.mark.parametrize(
    ("space", "value", "note"),
    [
        (spaces.Box(0, 1, (1,), np.float64), [1.0000000000000002], "1.0000000000000002, outside"),
        (spaces.Box(0, 9, (1,), np.int32), [3], "dtype int64, and its space has int32"),
        (spaces.Box(0, 1, (1,), np.float32), [0.1], "dtype float64, and its space has float32"),
    ],
)
def test_what_does_not_harm_training_is_noted_once_and_all_steps_are_played(space, value, note):
    config = Config.load(env=lambda: Showing(space, np.array(value)))
    with pytest.warns(UserWarning, match=note) as notes:
        findings = check_env(config, thorough=True)
    assert len(notes) == 1 and findings.episodes == findings.steps // 5 > 0


@pytest.mark.parametrize(
    ("later", "message"), [([2**40], "is 1099511627776; expected int32"), ([1, 2], "shape")]
)
def test_a_fault_after_a_note_is_still_found(later, message):
    env = Showing(spaces.Box(0, 1, (1,), np.int32), np.array([2]), np.array(later))
    with pytest.warns(UserWarning, match="Training"), pytest.raises(ValueError, match=message):
        validate_env(env)
