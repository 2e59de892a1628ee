"""The pace that holds collecting and learning to one update-to-data ratio."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replayflow import Config
from replayflow.pipeline.config import Source
from replayflow.pipeline.roles.pace import Pace


def pace(preloaded_rows=0, **learn):
    config = Config.load(learn={"batch_size": 128, **learn}, collect={"block_rows": 64})
    return Pace.of(config, Source.SIMULATOR, preloaded_rows)


def test_warm_up_and_preloaded_rows_earn_no_updates():
    assert [pace().updates_earned(rows) for rows in (999, 1000, 1008, 1800)] == [0, 0, 1, 100]
    assert pace(5000).updates_earned(5800) == 100


@given(
    batch_size=st.integers(1, 4096),
    ratio=st.floats(0.01, 1000),
    inserted=st.integers(0, 10**9),
    behind=st.integers(0, 100),
)
def test_the_two_sides_never_both_wait(batch_size, ratio, inserted, behind):
    held = pace(batch_size=batch_size, samples_per_insert=ratio)
    steps = max(int(held.updates_earned(inserted)) - behind, 0)
    assert steps < held.updates_earned(inserted) or not held.collectors_wait(inserted, steps)


def test_collectors_wait_for_a_learner_that_is_behind_unless_the_pace_is_off():
    assert pace().collectors_wait(5000, 0) and not pace().collectors_wait(5000, 500)
    assert not pace(samples_per_insert="off").collectors_wait(10**9, 0)


def test_a_window_that_could_deadlock_is_refused_with_the_numbers():
    with pytest.raises(ValueError, match=r"\(100\).*insert \(64 rows\).*look-ahead \(128 rows\)"):
        pace(pace_window_rows=100)
