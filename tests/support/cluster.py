"""A real Redis Cluster of three primaries on loopback."""

import itertools

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from tests.support.servers import RedisServer, free_port, wait_for


class RedisCluster3:
    """`nodes` are `RedisServer`s with their files under `folder`."""

    def __init__(self, folder):
        self.nodes, self._owners = [], []
        try:
            self._form(folder)
        except BaseException:
            self.kill()
            raise
        self.url = self.nodes[0].url

    def owner(self, key):
        """The node that holds `key`."""
        return self._owners[key_slot(key.encode())]

    def move_slot(self, key, meanwhile=lambda: None):
        """Reshards the slot of `key` to the next node, a key at a time.

        `meanwhile` is called before the first key moves, and again once it has.
        """
        slot, source = key_slot(key.encode()), self.owner(key)
        target = self.nodes[(self.nodes.index(source) + 1) % len(self.nodes)]
        _cluster(target, "SETSLOT", slot, "IMPORTING", _cluster(source, "MYID"))
        _cluster(source, "SETSLOT", slot, "MIGRATING", _cluster(target, "MYID"))
        for moved in itertools.count():
            if moved < 2:
                meanwhile()
            keys = _cluster(source, "GETKEYSINSLOT", slot, 1)
            if not keys:
                break
            source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)
        # The new owner hears first, or the two could send a client back and forth.
        for node in sorted(self.nodes, key=lambda node: node is not target):
            _cluster(node, "SETSLOT", slot, "NODE", _cluster(target, "MYID"))
        self._owners[slot] = target
        # Until the others know its new epoch, a second move could be undone by gossip.
        wait_for(self._agrees, 30)

    def fail_over(self, node):
        """Kills `node`, and has a new replica of it take its place."""
        bus_port = free_port()
        heir = RedisServer(
            node.folder / "heir", "--cluster-enabled", "yes", "--cluster-port", bus_port
        )
        others = [other for other in self.nodes if other is not node]
        self.nodes.append(heir)
        for other in (node, *others):
            _cluster(other, "MEET", "127.0.0.1", heir.port, bus_port)
        node.client.config_set("repl-diskless-sync-delay", 0)
        node_id = _cluster(node, "MYID")
        everyone = [_cluster(each, "MYID") for each in self.nodes]
        for each in self.nodes:
            wait_for(lambda one=each: all(i in _cluster(one, "NODES") for i in everyone), 30)
        wait_for(lambda: b"cluster_slots_assigned:16384" in _cluster(heir, "INFO"), 30)
        _cluster(heir, "REPLICATE", node_id)
        wait_for(lambda: heir.client.info().get("master_link_status") == "up", 30)
        node.kill()
        self.nodes.remove(node)
        _cluster(heir, "FAILOVER", "TAKEOVER")
        self._owners = [heir if owner is node else owner for owner in self._owners]
        wait_for(self._agrees, 30)
        self.url = self.nodes[0].url

    def kill(self):
        for node in self.nodes:
            node.kill()

    def _form(self, folder):
        for index in range(3):
            bus_port = free_port()
            node = RedisServer(
                folder / f"node-{index}",
                *("--cluster-enabled", "yes", "--cluster-port", bus_port),
            )
            self.nodes.append(node)
            first, end = len(self._owners), REDIS_CLUSTER_HASH_SLOTS * (index + 1) // 3
            self._owners += [node] * (end - first)
            _cluster(node, "ADDSLOTSRANGE", first, end - 1)
            _cluster(node, "SET-CONFIG-EPOCH", index + 1)
            for earlier in self.nodes[:-1]:
                _cluster(earlier, "MEET", "127.0.0.1", node.port, bus_port)
        wait_for(self._agrees, 30)

    def _agrees(self):
        states = [_cluster(node, "INFO") for node in self.nodes]
        epochs = {state.partition(b"cluster_current_epoch:")[2].split()[0] for state in states}
        return len(epochs) == 1 and all(b"cluster_state:ok" in state for state in states)


def _cluster(node, *words):
    return node.client.execute_command("CLUSTER", *words)
