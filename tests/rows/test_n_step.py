"""n-step transitions, on paper and against their plain definition, in each autoreset mode."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.rows.n_step import NStep
from tests.support.instances import rows_from
from tests.support.simulators.basic import Counting


def vector(mode, *makers):
    return Stepper(SyncVectorEnv(makers, autoreset_mode=mode), EnvSettings(), seed=0)


def rows_of(stepper, steps, n_step=3, flush_every=1000):
    """Takes `steps` real steps, and returns each row as (obs, return, next_obs, discount)."""
    actions = np.zeros(stepper.num_envs, int)
    rows = rows_from(NStep(0.5, n_step), lambda: stepper.step(actions), steps, flush_every)
    columns = (rows["obs"][:, 0], rows["reward"], rows["next_obs"][:, 0], rows["discount"])
    return list(zip(*(column.tolist() for column in columns), strict=True))


TRUNCATED = [(0, 3, 3, 0.125), (1, 4, 3, 0.25), (2, 4, 3, 0.5)]


def test_a_truncated_episode_keeps_its_discount():
    assert rows_of(vector("Disabled", Counting), 3) == TRUNCATED


def test_a_terminated_episode_has_discount_0():
    rows = rows_of(vector("Disabled", lambda: Counting(terminates=True)), 3)
    assert rows == [(0, 3, 3, 0), (1, 4, 3, 0), (2, 4, 3, 0)]


@pytest.mark.parametrize("flush_every", [1, 2, 4, 5])
def test_any_flush_size_gives_the_same_rows(flush_every):
    assert rows_of(vector("Disabled", Counting), 9, flush_every=flush_every) == TRUNCATED * 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_rows(mode):
    assert rows_of(vector(mode, Counting), 9) == TRUNCATED * 3


@settings(max_examples=40)
@given(
    mode=st.sampled_from(AutoresetMode),
    episodes=st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=3),
    n_step=st.integers(1, 5),
)
def test_every_row_agrees_with_the_plain_definition(mode, episodes, n_step):
    makers = [lambda spec=spec: Counting(*spec) for spec in episodes]
    stepper, adder, expected = vector(mode, *makers), NStep(0.5, n_step), []
    taken = np.zeros(len(episodes), int)
    for _ in range(14):
        adder.push(step := stepper.step(np.zeros(len(episodes), int)))
        taken += step.valid
    adder.cut_off()
    for (length, terminates), count in zip(episodes, taken, strict=True):
        for index in range(count):
            start = index % length
            k = min(n_step, length - start, count - index)
            discount = 0 if terminates and start + k == length else 0.5**k
            expected.append((start, k * 2.0**start, start + k, discount))
    rows = adder.take()
    got = zip(
        rows["obs"][:, 0], rows["reward"], rows["next_obs"][:, 0], rows["discount"], strict=True
    )
    assert list(got) == expected
