"""A short campaign of faults, and proof that its audit can find fault."""

import numpy as np
import pytest

from benchmarks.faults.campaign import FAULTS, Plan, draw, strike
from benchmarks.faults.cluster import Clustered
from benchmarks.faults.home import BrokenPromiseError, Home
from benchmarks.faults.ledger import audit
from benchmarks.faults.servers import Embedded
from benchmarks.faults.shard import Shard
from replayflow import Replay


def test_a_run_survives_the_quick_faults(tmp_path_factory, prefect_environment, name):
    kinds = [kind for kind, fault in FAULTS.items() if fault.weight and "SIGSTOP" not in kind]
    kinds = [kind for kind in kinds if issubclass(Embedded, FAULTS[kind].needs)]
    home = Home(tmp_path_factory.mktemp("h"), **prefect_environment)
    plan = Plan(name, Embedded, kinds, seed=0)
    counts = strike(home, plan, steps=6000, least_return=0, gap_seconds=0.1)["counts"]
    assert counts["restarts"] >= 2
    assert counts["rows"] > 5000


def test_a_run_survives_the_death_of_the_cluster_node_that_it_was_given(
    tmp_path_factory, prefect_environment, name
):
    home = Home(tmp_path_factory.mktemp("h"), **prefect_environment)
    plan = Plan(name, Clustered, ["cluster failover, primary dies"], seed=0)
    counts = strike(home, plan, steps=3000, least_return=0, gap_seconds=0.1)["counts"]
    assert counts["rows"] > 2500


@pytest.mark.parametrize("faults", [45, 500])
def test_a_campaign_has_every_kind_of_fault(faults):
    kinds = [kind for plan in draw(faults, seed=0) for kind in plan.kinds]
    assert (len(kinds), set(kinds)) == (faults, set(FAULTS))


@pytest.mark.parametrize(
    ("stored", "killed", "lacking", "found"),
    [
        ([0, 1, 2, 3, 4], (), [], {}),
        ([0, 1, 1, 2, 3, 4], (), [], {"doubled": 1}),
        ([0, 1, 3, 4], (7,), [], {"lost": 1}),
        ([0, 1, 2, 3], (), [], {"lost": 1}),
        ([0, 1, 2, 3], (7,), [], {"unsent": 1}),
        ([0, 1], (7,), [], {"unsent": 2, "lost": 1}),
        ([0, 1, 2, 3, 4], (), [[1, 2]], {}),
        ([0, 3, 4], (), [[1, 2]], {"dropped_inserts": 1, "dropped_rows": 2}),
        ([0, 1, 3, 4], (), [[1, 2]], {"half_inserts": 1, "lost": 1}),
    ],
)
def test_the_audit_finds_what_is_missing_or_doubled(tmp_path, stored, killed, lacking, found):
    np.int64(5).tofile(tmp_path / "7-100")
    ids, *inserts = (np.array([(100, step) for step in steps]) for steps in (stored, *lacking))
    counts = audit(ids, tmp_path, killed, 2, inserts)
    assert {key: count for key, count in counts.items() if count} == {"rows": len(stored)} | found


@pytest.mark.parametrize(
    "damage",
    [
        ("HINCRBY", "state", "inserted", 1),
        ("APPEND", "tail", bytes(16)),
        ("ZINCRBY", "scores", 1, None),
        ("HDEL", "rows", None),
        ("LPOP", "order"),
    ],
    ids=lambda damage: damage[1],
)
def test_the_audit_finds_keys_that_disagree(shared_redis, url, name, damage):
    client, ids = shared_redis.client, np.arange(200).reshape(100, 2)
    with Replay.create(name, {"obs.id": ((2,), "int64")}, capacity=2000, url=url) as replay:
        replay.add({"obs.id": ids})
    shard = Shard(client, name)
    assert sorted(shard.ids(client).tolist()) == ids.tolist()
    [order] = client.keys(f"*{name}*:order")
    command, part, *words = (client.lindex(order, 0) if word is None else word for word in damage)
    client.execute_command(command, order.replace(b":order", f":{part}".encode()), *words)
    with pytest.raises(BrokenPromiseError):
        shard.ids(client)
    client.delete(*client.keys(f"*{name}*"))
