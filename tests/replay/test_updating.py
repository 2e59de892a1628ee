"""A write-back reads chunks and then replaces them. It must lose nothing that came in between."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.replays import assert_drawn_in_proportion, by_sample, contents, numbered


@pytest.fixture
def interrupted(stored, monkeypatch):
    """Opens the replay as a client whose first read of masses is followed by `action`."""

    def open_table(action):
        table, waiting = stored(), [action]
        read = table.store.values

        def read_and_act(*arguments):
            values = read(*arguments)
            if waiting:
                waiting.pop()()
            return values

        monkeypatch.setattr(table.store, "values", read_and_act)
        return table

    return open_table


def test_another_clients_update_of_the_same_chunk_is_kept(create, stored, interrupted):
    replay = create()
    keys = replay.add(numbered(0, 3), 1)
    interrupted(lambda: replay.update_priorities(keys[1:2], 2)).update_priorities(keys[2:], 7)
    assert contents(stored()) == {0: 1, 1: 2, 2: 7}
    assert_drawn_in_proportion(by_sample(replay), [1, 2, 7])


def test_rows_that_join_the_chunk_meanwhile_are_kept(create, stored, interrupted):
    replay = create()
    keys = replay.add(numbered(0, 2), 1)
    interrupted(lambda: replay.add(numbered(2, 3), 7)).update_priorities(keys[1:], 2)
    assert contents(stored()) == {0: 1, 1: 2, 2: 7}
    assert_drawn_in_proportion(by_sample(replay), [1, 2, 7])


@pytest.mark.parametrize("evicted", [1, 100])
def test_rows_that_are_evicted_meanwhile_stay_evicted(create, stored, interrupted, evicted):
    replay = create(1000)
    keys = replay.add(numbered(0, 1000), 1)
    table = interrupted(lambda: replay.add(numbered(1000, 1000 + evicted), 1))
    table.update_priorities(keys[:200], 5)
    expected = dict.fromkeys(range(evicted, 200), 5) | dict.fromkeys(range(200, 1000 + evicted), 1)
    assert contents(stored()) == expected
    assert table.counters().stale_updates == evicted


def test_clients_that_update_the_same_chunks_at_once_lose_nothing(create, stored):
    keys = create().add(numbered(0, 200), 1)

    def update(client):
        table = stored()
        for row in range(client, 200, 4):
            table.update_priorities(keys[row : row + 1], row + 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update, range(4)))
    assert contents(stored()) == {row: row + 2 for row in range(200)}
