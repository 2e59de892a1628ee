"""A `Store` keeps replies in step across threads, forks and failovers, and names its errors."""

import os
import threading
from contextlib import ExitStack, closing

import pytest
import redis

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.replay.layout import _CLAIM
from replayflow.pipeline.store.connection import Store
from tests.support.servers import Proxy


def test_a_refused_command_leaves_the_replies_of_later_calls_in_step(store, name):
    with pytest.raises(redis.ResponseError, match="not an integer"):
        store.calls([("SET", name, "a"), ("INCR", name), ("GET", name)])
    assert store.calls([("DEL", name), ("EXISTS", name)]) == [1, 0]


def test_scripts_go_in_one_round_trip_with_commands_to_a_server_that_lacks_them(own_redis):
    with closing(Store(own_redis().url)) as store:
        commands = [_CLAIM.command(["layout", "run"], "mine", ""), ("GET", "layout")]
        assert store.calls(commands) == [1, b"mine"]


def test_threads_and_a_forked_child_each_get_their_own_replies(store):
    def echoes(word):
        return all(store.call("ECHO", word) == word for _ in range(200))

    assert echoes(b"before")
    if (child := os.fork()) == 0:
        os._exit(not echoes(b"child"))
    results = []
    thread = threading.Thread(target=lambda: results.append(echoes(b"thread")))
    thread.start()
    assert echoes(b"parent")
    thread.join()
    assert (results, os.waitpid(child, 0)[1]) == ([True], 0)


def test_a_failover_that_leaves_the_old_connections_open_is_followed(own_redis):
    old, new = own_redis(), own_redis()
    with closing(Proxy(old.port)) as address, closing(Store(address.url, 5)) as store:
        store.call("SET", "key", "old")
        old.client.replicaof("127.0.0.1", new.port)
        address.port = new.port
        store.call("SET", "key", "new")
    assert new.client.get("key") == b"new"


def test_a_replica_that_is_away_is_waited_for(own_redis):
    server = own_redis("--min-replicas-to-write", 1)
    with closing(Store(server.url, 20)) as store:
        store.on_wait = lambda: server.client.config_set("min-replicas-to-write", 0)
        assert store.run(_CLAIM, ["layout", "run"], "mine", "") == 1


def test_an_upload_may_take_longer_than_the_timeout(own_redis):
    server, value = own_redis(), bytes(24 << 20)
    with (
        closing(Proxy(server.port)) as slow,
        closing(Store(f"{slow.url}?socket_timeout=1", 0)) as store,
    ):
        slow.pause_seconds = 0.003
        store.call("SET", "weights", value)
    assert server.client.strlen("weights") == len(value)


def test_a_value_above_the_servers_limit_is_named_at_once(own_redis):
    with closing(Store(own_redis("--proto-max-bulk-len", "2mb").url, 20)) as store:
        store.call("SET", "weights", bytes(2 << 20))
        store.require_value_fits(2 << 20, "weights")
        with pytest.raises(InputError, match=r"2\.1 MB.*proto-max-bulk-len"):
            store.require_value_fits((2 << 20) + 1, "weights")
        with pytest.raises(InputError, match=r"8\.4 MB.*proto-max-bulk-len"):
            store.call("SET", "weights", bytes(8 << 20))


def test_one_store_serves_more_than_a_hundred_connections_at_once(store, name):
    store.wait_seconds = 0
    with ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(closing(store.subscribe(name)))
        assert store.call("PUBLISH", name, "hello") == 150


@pytest.mark.parametrize("login", ["me@corp:hush", "u:hush hush", ":hush@/hush"])
def test_an_error_shows_no_part_of_an_awkward_password(login, tmp_path):
    with pytest.raises(ValueError, match="Redis") as raised:
        Store(f"unix://{login}@{tmp_path}/none.sock")
    assert "hush" not in str(raised.value).replace(str(tmp_path), "")
