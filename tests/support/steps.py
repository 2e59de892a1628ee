"""Steps that are written down in a test, in place of a simulator's."""

import numpy as np

from replayflow.pipeline.envs.steps import Step


def step_of(obs, action=None, reward=(0, 0), terminated=(0, 0), truncated=(0, 0), valid=(1, 1)):
    """One step of two instances."""
    flags = (np.array(one, bool) for one in (terminated, truncated, valid))
    obs, action = {"obs": np.float32(obs)}, {"action": np.float32(action or 0)}
    ended = {0: None} if any(terminated + truncated) else {}
    return Step(obs, action, np.array(reward, float), obs, *flags, {}, ended)
