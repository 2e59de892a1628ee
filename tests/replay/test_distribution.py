"""Rows are drawn in proportion to priority^alpha."""

import numpy as np
import pytest

from tests.support.replays import (
    assert_drawn_in_proportion,
    by_sample,
    by_stream,
    contents,
    ids_of,
    numbered,
)

ROWS = 3100


def equal(rng, count):
    return np.full(count, 3.0)


def heavy_tailed(rng, count):
    return rng.lognormal(0, 2.5, count)


def one_giant(rng, count):
    priorities = np.ones(count)
    priorities[rng.integers(count)] = 3 * count
    return priorities


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("spread", [equal, heavy_tailed, one_giant])
@pytest.mark.parametrize("draw", [by_sample, by_stream])
def test_before_and_after_updates_and_evictions(create, stored, draw, spread, shards):
    rng, replay = np.random.default_rng(0), create(ROWS, shards=shards)
    masses = spread(rng, ROWS - 200)
    keys = replay.add(numbered(0, len(masses)), masses)
    assert_drawn_in_proportion(draw(replay), masses)

    changed = rng.permutation(len(masses))[:2000]
    masses[changed] = 2 * spread(rng, len(changed))
    replay.update_priorities(keys[changed], masses[changed])
    assert_drawn_in_proportion(draw(replay), masses)

    newer = spread(rng, 1001)
    replay.add(numbered(len(masses), len(masses) + len(newer)), newer)
    masses = np.concatenate([masses, newer])
    gone = np.setdiff1d(np.arange(len(masses)), list(contents(stored())))
    assert len(gone) >= len(masses) - ROWS
    masses[gone] = 0
    assert_drawn_in_proportion(draw(replay), masses)


def test_the_full_look_ahead_is_exact(create, stored):
    replay, masses = create(5000), heavy_tailed(np.random.default_rng(1), 5000)
    replay.add(numbered(0, 5000), masses)
    batches = replay.stream(32)
    next(batches), next(batches)
    assert stored().counters().sampled >= 32 * (1 + 16), "the stream does not look 16 ahead"
    assert_drawn_in_proportion(by_stream(replay, look_ahead=16), masses)


def test_the_check_notices_a_small_bias():
    rng = np.random.default_rng(0)
    masses = heavy_tailed(rng, ROWS)
    drawn = rng.choice(ROWS, 3072, p=masses**0.9 / (masses**0.9).sum())
    with pytest.raises(AssertionError):
        assert_drawn_in_proportion(drawn, masses)


@pytest.mark.parametrize("draw", [by_sample, by_stream])
def test_shards_of_very_unequal_mass(create, draw):
    replay, masses = create(3072, shards=3), np.ones(3000)
    keys = replay.add(numbered(0, 3000), masses)
    first, second = np.flatnonzero(keys >> 55 == 0), np.flatnonzero(keys >> 55 == 1)
    # Uneven chunks make one shard reject more tries than the others. Then the heavy shard
    # changes, which the client's remembered envelopes do not know.
    for heavy, light in ((first, second), (second, first)):
        masses[heavy], masses[light] = 26, 4
        masses[heavy[0]] = 1700
        replay.update_priorities(keys, masses)
        assert_drawn_in_proportion(draw(replay), masses)


def test_small_batches_over_shards_favour_none(create):
    replay, masses = create(30, shards=3), np.arange(1.0, 7)
    replay.add(numbered(0, 6), masses)
    assert_drawn_in_proportion(np.concatenate([by_sample(replay, 1) for _ in range(400)]), masses)


def test_scores_do_not_drift_after_priorities_fall(create):
    replay, masses = create(2000), np.random.default_rng(0).uniform(1e-7, 1e-6, 2000)
    replay.update_priorities(replay.add(numbered(0, 2000), 1e12), masses)
    assert_drawn_in_proportion(by_sample(replay), masses)


@pytest.mark.parametrize("capacity", [3, 4, 5, 1000])
def test_priorities_1_2_7(create, capacity):
    replay = create(capacity)
    replay.add(numbered(0, 3), [1, 2, 7])
    assert_drawn_in_proportion(by_sample(replay), [0.1, 0.2, 0.7])


def test_capacity_1_keeps_the_newest(create):
    replay = create(1)
    replay.add(numbered(0, 3), [1, 2, 7])
    assert (len(replay), set(by_sample(replay, 50))) == (1, {2})


def test_alpha_is_applied_once(create):
    replay = create(alpha=0.5)
    keys = replay.add(numbered(0, 2), [1, 16])
    assert_drawn_in_proportion(by_sample(replay), [0.2, 0.8])
    replay.update_priorities(keys, [16, 1])
    assert_drawn_in_proportion(by_sample(replay), [0.8, 0.2])


def test_all_zero_and_huge_priorities_still_sample(create):
    replay = create()
    keys = replay.add(numbered(0, 200), 0)
    assert_drawn_in_proportion(by_sample(replay), np.ones(200))
    replay.update_priorities(keys[7], 1e39)
    batch = replay.sample(100)
    assert set(ids_of(batch.data)) == {7}
    assert (batch.weights == 1).all()


def test_importance_weights(create):
    replay = create()
    replay.add(numbered(0, 2), [1, 4])
    for batch in (replay.sample(200, beta=1), next(replay.stream(200, beta=1))):
        one_of_each = np.unique(batch.data["id"], return_index=True)[1]
        assert batch.weights.shape == (200,)
        assert batch.weights[one_of_each].tolist() == [1, 0.25]
        assert np.mean(batch.weights[one_of_each] * [1, 3]) == 0.875


def test_a_stream_asks_for_beta_at_each_batch(create):
    replay = create()
    replay.add(numbered(0, 2), [1, 4])
    batches = replay.stream(200, iter([0, 0.5, 1]).__next__)
    assert [next(batches).weights.min() for _ in range(3)] == [1, 0.5, 0.25]


def test_alpha_0_is_uniform(create):
    replay = create(alpha=0)
    replay.add(numbered(0, 3), [0, 1, 1e6])
    assert_drawn_in_proportion(by_sample(replay), np.ones(3))
