"""The overlapping sequences of an agent with memory, and the windows that it learns from."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from replayflow import Config
from replayflow.pipeline.config.settings import EnvSettings
from replayflow.pipeline.envs.stepping import Stepper
from replayflow.pipeline.model.unrolled import Windows
from replayflow.pipeline.rows.kinds import SequenceRows
from replayflow.pipeline.rows.sequences import Sequences
from tests.support.instances import rows_from
from tests.support.simulators.basic import Counting

COLUMNS = ("obs", "reward", "length", "burn_in", "terminated")


def rows_of(episodes, steps, sequence=4, burn_in=1, flush_every=1000, mode="Disabled"):
    """Returns the rows of so many steps, in which each recurrent state is the observation."""
    makers = [lambda spec=spec: Counting(*spec) for spec in episodes]
    stepper = Stepper(SyncVectorEnv(makers, autoreset_mode=mode), EnvSettings(), 0)
    config = Config.load(agent={"memory": 1}, replay={"sequence": sequence})
    adder = Sequences(SequenceRows(config).schema(stepper.spaces), burn_in)

    def take_step():
        step = stepper.step(np.ones(len(makers), int))
        step.state = step.obs["obs"].repeat(4, axis=1)
        return step

    rows = rows_from(adder, take_step, steps, flush_every)
    assert (rows["state"] == rows["obs"][:, 0]).all()
    assert (rows["action"].sum(axis=1) == rows["length"]).all()
    return rows | {"obs": rows["obs"][..., 0]}


def listed(rows):
    return list(zip(*(rows[name].tolist() for name in COLUMNS), strict=True))


@pytest.mark.parametrize("flush_every", range(1, 15))
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("terminates", [False, True])
def test_rows_on_paper(terminates, mode, flush_every):
    rows = rows_of([(7, terminates)], 14, flush_every=flush_every, mode=mode)
    assert listed(rows) == 2 * [
        ([0, 1, 2, 3, 4], [1, 2, 4, 8], 4, 0, False),
        ([2, 3, 4, 5, 6], [4, 8, 16, 32], 4, 1, False),
        ([4, 5, 6, 7, 0], [16, 32, 64, 0], 3, 1, terminates),
    ]


def test_short_episodes_count_in_full_and_an_unfinished_one_as_truncated():
    assert listed(rows_of([(2, True)], 3)) == [
        ([0, 1, 2, 0, 0], [1, 2, 0, 0], 2, 0, True),
        ([0, 1, 0, 0, 0], [1, 0, 0, 0], 1, 0, False),
    ]


@pytest.mark.parametrize(("terminates", "ends"), [(False, [0.25, 0.5]), (True, [0, 0])])
def test_windows_on_paper(terminates, ends):
    windows = Windows.of(rows_of([(5, terminates)], 5), gamma=0.5, n_step=2)
    assert list(zip(*(column.tolist() for column in windows), strict=True)) == [
        *[(0, 0, 2, 2, 0.25), (0, 1, 3, 4, 0.25), (0, 2, 4, 8, 0.25), (0, 3, 4, 8, 0.5)],
        *[(1, 1, 3, 16, ends[0]), (1, 2, 3, 16, ends[1])],
    ]
    priorities = windows.by_row(np.float32([1, 1, 9, 1, 2, 4]))
    assert priorities == pytest.approx([0.9 * 9 + 0.1 * 3, 0.9 * 4 + 0.1 * 3])


@settings(max_examples=60)
@given(length=st.integers(1, 20), sequence=st.integers(2, 7), burn_in=st.integers(0, 3))
def test_every_step_is_learned_from_and_stored_twice_at_most(length, sequence, burn_in):
    rows = rows_of([(length, True)], length, sequence, min(burn_in, sequence // 2))
    windows = Windows.of(rows, gamma=1, n_step=9)
    assert set(rows["obs"][windows.row, windows.first]) == set(range(length))
    assert set(windows.row) == set(range(len(rows["length"])))
    assert rows["length"].sum() <= 2 * length
    assert ((windows.discount == 0) == (rows["obs"][windows.row, windows.last] == length)).all()


def test_instances_are_kept_apart():
    together = listed(rows_of([(3, True), (6, False)], 6))
    alone = listed(rows_of([(3, True)], 6)) + listed(rows_of([(6, False)], 6))
    assert sorted(together) == sorted(alone)
