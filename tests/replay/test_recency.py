"""A learner's preference for recent rows."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from tests.support.replays import ids_of, numbered

ROWS = 8192


def drawn(table, recency):
    """The ids and masses of many rows, from the draws that follow a stream's first."""
    with closing(table.stacks(512, 0, 1, False, recency=recency)) as stacks:
        some = list(islice(stacks, 1, 61))
    ids = [ids_of({name: values[0] for name, values in one.data.items()}) for one in some]
    return np.concatenate(ids), np.concatenate([one.masses[0] for one in some])


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("recency", [0, 1, 2])
def test_a_rows_chance_is_its_mass_times_a_power_of_its_place(create, stored, recency, shards):
    replay, masses = create(2 * ROWS, shards=shards), np.tile([1.0, 3.0], ROWS // 2)
    for first in range(0, ROWS, 64):
        replay.add(numbered(first, first + 64), masses[first : first + 64])
    ids, given = drawn(stored(), recency)
    factors = np.ceil(16 * ((np.arange(ROWS) + 1) / ROWS) ** recency)
    expected = factors.reshape(4, -1).sum(axis=1) / factors.sum()
    assert np.bincount(ids * 4 // ROWS) / len(ids) == pytest.approx(expected, abs=0.02)
    assert (ids % 2).mean() == pytest.approx(0.75, abs=0.02)
    assert (given == masses[ids]).all(), "importance weights would undo the preference"


def test_a_replay_that_is_still_small_is_drawn_evenly(create, stored):
    create(100_000).add(numbered(0, ROWS), 1)
    ids, _ = drawn(stored(), recency=2)
    assert (ids < ROWS / 2).mean() == pytest.approx(0.5, abs=0.02)
