"""Bad input is refused by name, and nothing is written."""

import json

import numpy as np
import pytest

from replayflow import Replay
from replayflow.pipeline.errors import StoreError
from replayflow.pipeline.store.keys import RunKeys
from tests.support.replays import NUMBERED, by_sample, contents, numbered

GOOD = numbered(0, 3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"id": GOOD["id"]}, "'obs' is missing"),
        ({**GOOD, "obss": 1}, "Unknown field 'obss'. Did you mean 'obs'"),
        ({**GOOD, "obs": np.zeros((3, 5))}, r"'obs': expected shape \(2,\).*got \(3, 5\)"),
        ({**GOOD, "obs": np.zeros((4, 2))}, "'id' has 3, 'obs' has 4"),
        ({**GOOD, "id": 1}, "'id' has no batch axis"),
        ({**GOOD, "id": [0.5, 1, 2]}, "'id': expected dtype int64, got float64"),
        ({**GOOD, "id": ["a", "b", "c"]}, "'id': expected dtype int64"),
        ({**GOOD, "id": np.full(3, 2**63, np.uint64)}, "'id': the value .* does not fit int64"),
        ({**GOOD, "obs": np.full((3, 2), 1e300)}, "'obs': the value .* does not fit float32"),
        ({**GOOD, "obs": [[1, 2], [3], [4, 5]]}, "'obs': expected an array"),
        ([1, 2, 3], "Expected a dict of the fields"),
    ],
)
def test_bad_rows(create, stored, rows, message):
    with pytest.raises(ValueError, match=message):
        create().add(rows)
    assert stored().counters().inserted == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1])
def test_a_bad_priority_at_the_end_of_a_long_call(create, stored, bad):
    replay, priorities = create(40_000), np.append(np.full(19_999, 2), bad)
    keys = replay.add(numbered(0, 20_000), 1)
    with pytest.raises(ValueError, match="priorities: row 19999"):
        replay.add(numbered(20_000, 40_000), priorities)
    with pytest.raises(ValueError, match="priorities: row 19999"):
        replay.update_priorities(keys, priorities)
    replay.close()
    assert contents(stored()) == dict.fromkeys(range(20_000), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, keys: r.add(GOOD, [1, 2]), r"priorities: expected shape \(3,\)"),
        (lambda r, keys: r.update_priorities(keys, np.ones((3, 3))), "priorities: expected shape"),
        (lambda r, keys: r.update_priorities(keys, "high"), "priorities: expected real"),
        (lambda r, keys: r.update_priorities(keys.astype(float), 2), "keys: expected the int64"),
        (lambda r, keys: r.update_priorities(-keys, 2), "not a key of this replay"),
        (lambda r, keys: r.sample(0), "batch size must be"),
        (lambda r, keys: r.sample(2, beta=1.5), "beta must be"),
        (lambda r, keys: r.stream(2.5), "batch size must be"),
        (lambda r, keys: r.stream(2, look_ahead=17), "look_ahead must be"),
        (lambda r, keys: (r.close(), r.sample(1)), "is closed"),
    ],
)
def test_bad_calls(create, stored, call, message):
    replay = create()
    with pytest.raises(ValueError, match=message):
        call(replay, replay.add(GOOD, 1))
    assert contents(stored()) == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {}}, "A schema maps names"),
        ({"schema": {"x": "float32"}}, r"'x': expected \(shape, dtype\)"),
        ({"schema": {"x": ((0,), "float32")}}, "'x': every size"),
        ({"schema": {"x": ((), object)}}, "'x': expected a numeric"),
        ({"schema": {"x": ((1 << 30,), "uint8")}}, "A row takes"),
        ({"capacity": 0}, "capacity must be"),
        ({"alpha": float("nan")}, "alpha must be"),
        ({"capacity": 2, "shards": 3}, "shards must be"),
    ],
)
def test_bad_settings(create, shared_redis, name, options, message):
    with pytest.raises(ValueError, match=message):
        create(**options)
    assert shared_redis.client.keys(f"*{name}*") == []


def test_a_taken_name_and_an_unknown_one(create, shared_redis, name, url):
    with pytest.raises(ValueError, match=f"no replay named '{name}'"):
        Replay.open(name, url=url)
    create().add(GOOD)
    before = set(shared_redis.client.keys(f"*{name}*"))
    with pytest.raises(ValueError, match="is taken"):
        create()
    assert set(shared_redis.client.keys(f"*{name}*")) == before


def test_a_newer_format(create, store, name, url):
    create()
    store.call("SET", RunKeys(name).replay, json.dumps({"format": 2}))
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        Replay.open(name, url=url)


def test_a_capacity_that_cannot_fit(own_redis, name):
    server = own_redis("--maxmemory", "20mb")
    with pytest.raises(ValueError, match=r"1,000,000 rows of 41 bytes needs 41.0 MB.* MB free"):
        Replay.create(name, NUMBERED, capacity=1_000_000, url=server.url)
    assert server.client.dbsize() == 0
    with pytest.warns(UserWarning, match="If its frames do not compress"):
        Replay.create(name, {"x": ((4, 84, 84), "uint8")}, capacity=10_000, url=server.url).close()


def test_a_server_that_drops_keys(own_redis, name):
    server = own_redis("--maxmemory-policy", "allkeys-lru")
    with pytest.raises(ValueError, match=r"allkeys-lru.*noeviction"):
        Replay.create(name, NUMBERED, capacity=10, url=server.url)
    assert server.client.dbsize() == 0


def test_a_full_server_refuses_rows_but_still_serves_the_learner(own_redis, name):
    server = own_redis()
    with Replay.create(name, NUMBERED, capacity=10, url=server.url) as replay:
        keys = replay.add(GOOD, 0)
        server.client.config_set("maxmemory", 1)
        with pytest.raises(StoreError, match="memory limit"):
            replay.add(numbered(3, 4))
        replay.update_priorities(keys[1], 1)
        assert (len(replay), set(by_sample(replay, 20))) == (3, {1})
