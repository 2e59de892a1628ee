"""Recorded episodes become the rows that a collector would have made."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.prepare.create import no_meter
from pipeline.prepare.plan import plan
from pipeline.prepare.preload import Preload
from pipeline.replay import scanning
from pipeline.replay.schema import join
from replayflow import Config
from tests.simulators import Counting


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("episodes") / "steps.npz"


@pytest.fixture(scope="module")
def record(file):
    return plan(
        Config.load(env=Counting, preload=file, agent={"gamma": 0.5, "n_step": 3}), "", True
    )


def steps_of(episodes):
    """Step i goes from i to i + 1 and earns i, so only the marks tell episodes apart."""
    lengths = [length for length, _ in episodes]
    index, lasts = np.arange(sum(lengths)), np.cumsum(lengths) - 1
    terminated = np.isin(index, lasts[[terminates for _, terminates in episodes]])
    return {
        "obs": index,
        "action": index % 2,
        "reward": index,
        "next_obs": index + 1,
        "terminated": terminated,
        "episode": np.repeat(np.arange(len(episodes)), lengths),
    }


def loaded(record):
    return join([rows for rows, _ in Preload(record).rows(no_meter)])


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=12),
    st.sampled_from([1, 200, 10**6]),
)
def test_returns_stay_within_episodes_wherever_blocks_end(record, file, episodes, block_bytes):
    np.savez(file, **steps_of(episodes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "_BLOCK_BYTES", block_bytes)
        rows = loaded(record)
    expected, first = [], 0
    for length, terminates in episodes:
        for step in range(first, end := first + length):
            to = min(step + 3, end)
            reward = sum(i * 0.5 ** (i - step) for i in range(step, to))
            expected.append(
                (step, reward, to, 0 if terminates and to == end else 0.5 ** (to - step))
            )
        first = end
    columns = (rows[name].ravel().tolist() for name in ("obs", "reward", "next_obs", "discount"))
    assert list(zip(*columns, strict=True)) == expected


def test_steps_out_of_order_give_no_false_returns(record, file):
    np.savez(file, **{name: values[::-1] for name, values in steps_of([(6, True)]).items()})
    with pytest.warns(UserWarning, match="in order"):
        rows = loaded(record)
    assert rows["reward"].tolist() == [5, 4, 3, 2, 1, 0]
    assert rows["discount"].tolist() == [0, 0.5, 0.5, 0.5, 0.5, 0.5]


def test_a_bad_step_is_named_with_its_episode(record, file):
    np.savez(file, **steps_of([(2, True), (3, False)]) | {"reward": [0, 0, 0, np.inf, 0]})
    with pytest.raises(ValueError, match=r"reward is inf in row 3 \(episode 1\)"):
        Preload(record).check(no_meter)
