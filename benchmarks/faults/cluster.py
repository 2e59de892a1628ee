"""A Redis Cluster that a run is struck on, and the ways in which a primary of it fails over."""

import random
import time
from functools import cached_property
from typing import Literal

import numpy as np
import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from benchmarks.faults.home import Home, wait_for
from benchmarks.faults.servers import Redis, Server, free_port
from benchmarks.faults.shard import Shard

_PRIMARIES = 3
_TIMEOUT_MS = 1500
_DEFAULT_TIMEOUT_MS = 15_000
"""How long Redis waits for a node unless it is told otherwise: longer than a client waits."""

Failover = Literal["dies", "dies slowly", "falls silent", "hands over"]
"""In the second and third, the cluster takes Redis's default time to miss its primary."""

_OPTIONS = {
    "cluster-enabled": "yes",
    "cluster-node-timeout": _TIMEOUT_MS,
    "cluster-replica-validity-factor": 0,
    # Until a fault allows it. A failover that a busy machine caused would lose rows uncounted.
    "cluster-replica-no-failover": "yes",
    "repl-ping-replica-period": 1,
}


class Clustered(Redis):
    """Three primaries with a replica each. The harness's link leads to the one with the run's keys.

    The run is told only of that one, as a user would name only one node.
    """

    def __init__(self, home: Home, run: str) -> None:
        super().__init__(home.folder / "primary.sock", run)
        self._pairs: list[list[Server]] = []
        """Each primary, and its replica."""
        try:
            self._form(home)
        except BaseException:
            self.close()
            raise
        first = self._pair_of(run)[0]
        self._point_at(first)
        home.environment["REPLAYFLOW_REDIS_URL"] = f"redis://127.0.0.1:{first.port}"

    def kill(self) -> bool:
        """Restarts the primary that has the run's keys, with no failover."""
        primary = self._pair_of(self._run)[0]
        primary.close()
        primary.start()
        return True

    def fail_over(self, rng: random.Random, how: Failover) -> bool:
        """Strikes the primary with the run's own keys and one of the others in turn."""
        own = self._pair_of(self._run)
        pair = rng.choice([p for p in self._pairs if p is not own]) if self.losses % 2 else own
        old, new = pair
        shard = next(each for each in self._shards if self._pair_of(each.tag) is pair)
        if not (new.has_caught_up_with(old) and self._is_whole()):
            return False
        if how == "hands over":
            _cluster(new, "FAILOVER")
            wait_for(lambda: _is_primary(new), "a manual failover")
            self.losses += 1  # Of the writes that are never replicated, such as heartbeats.
        else:
            self._lose(old, new, shard, rng, how)
        pair.reverse()
        self._point_at(self._pair_of(self._run)[0])
        wait_for(lambda: not _is_primary(old), "the old primary to step down")
        return True

    def ids(self) -> np.ndarray:
        return np.concatenate([_ids(self._pair_of(s.tag)[0], s) for s in self._shards])

    def final_ids(self) -> np.ndarray:
        for primary, _ in self._pairs:
            primary.close()
            primary.start()
        return self.ids()

    def close(self) -> None:
        for node in self._nodes():
            node.close()

    def _lose(
        self, old: Server, new: Server, shard: Shard, rng: random.Random, how: Failover
    ) -> None:
        """Cuts `new` off from the last writes, takes `old` away, and waits for the election."""
        others = [node for node in self._nodes() if node is not old]
        for node in others if how != "dies" else ():
            node.client.config_set("cluster-node-timeout", _DEFAULT_TIMEOUT_MS)
        new.client.config_set("masterauth", "wrong")  # So that it cannot connect again.
        new.client.client_kill_filter(_type="master")
        time.sleep(rng.uniform(0, 0.1))
        old.freeze() if how == "falls silent" else old.close()
        new.client.config_set("masterauth", "")
        new.client.config_set("cluster-replica-no-failover", "no")
        wait_for(lambda: _is_primary(new), "the election of a replica")
        new.client.config_set("cluster-replica-no-failover", "yes")
        for node in others:
            node.client.config_set("cluster-node-timeout", _TIMEOUT_MS)
        if how == "falls silent":
            time.sleep(_DEFAULT_TIMEOUT_MS / 1000)  # Only their own timeouts free its clients.
        old.close()
        self._count_loss(old, shard, _ids(new, shard))
        old.start()

    @cached_property
    def _shards(self) -> list[Shard]:
        return self.insist(lambda client: [Shard(client, self._run, n) for n in range(_PRIMARIES)])

    def _pair_of(self, tag: str) -> list[Server]:
        return self._pairs[key_slot(tag.encode()) * _PRIMARIES // REDIS_CLUSTER_HASH_SLOTS]

    def _nodes(self) -> list[Server]:
        return [node for pair in self._pairs for node in pair]

    def _is_whole(self) -> bool:
        """Whether every node is up, and knows each replica as one."""
        views = [_cluster(node, "NODES") for node in self._nodes()]
        return all(view.count(b"slave") == _PRIMARIES and b",fail" not in view for view in views)

    def _form(self, home: Home) -> None:
        for number in range(_PRIMARIES):
            self._pairs.append(pair := [])
            for name in (f"{number}a", f"{number}b"):
                options = _OPTIONS | {"cluster-port": (bus_port := free_port())}
                pair.append(Server(home.folder / name, home.folder / f"{name}.sock", options))
                if len(pair) == 1:
                    _cluster(pair[0], "SET-CONFIG-EPOCH", number + 1)
                for earlier in self._nodes()[:-1]:
                    _cluster(earlier, "MEET", "127.0.0.1", pair[-1].port, bus_port)
            first, end = (
                -(-n * REDIS_CLUSTER_HASH_SLOTS // _PRIMARIES) for n in (number, number + 1)
            )
            _cluster(pair[0], "ADDSLOTSRANGE", first, end - 1)

        def has_formed() -> bool:
            return all(b"cluster_state:ok" in _cluster(node, "INFO") for node in self._nodes())

        wait_for(has_formed, "the cluster to form")
        for primary, replica in self._pairs:
            _cluster(replica, "REPLICATE", _cluster(primary, "MYID"))


def _cluster(node: Server, *words: object) -> bytes:
    return node.client.execute_command("CLUSTER", *words)


def _is_primary(node: Server) -> bool:
    return node.client.info("replication")["role"] == "master"


def _ids(node: Server, shard: Shard) -> np.ndarray:
    """The ids of a shard's rows, once the cluster is up."""

    def read() -> list[np.ndarray]:
        try:
            return [shard.ids(node.client)]
        except redis.exceptions.ClusterDownError:
            return []

    return wait_for(read, "the cluster")[0]
