"""The clients that carry commands to one server or to a cluster, and what they need of it.

Neither client tries anything twice: that is left to `Store`. Hosted servers and look-alikes of
Redis may lack commands or parts of Lua, so a new connection checks for those first.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

import hiredis
import redis
from redis import connection, exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.retry import Retry

from replayflow.pipeline.store.scripts import Script

Command = Sequence[Any]
Address = tuple[str, int]

_SLICE_BYTES = 1 << 18


class _Sliced(connection.AbstractConnection):
    """A connection that uploads a command in slices.

    Python's timeout covers a whole `sendall`. With slices, a slow upload does not run into it, and
    a stalled one still does.
    """

    def send_packed_command(self, command: Iterable[Any], check_health: bool = True) -> None:
        slices = [
            memoryview(part)[first : first + _SLICE_BYTES]
            for part in command
            for first in range(0, len(part), _SLICE_BYTES)
        ]
        super().send_packed_command(slices, check_health)  # type: ignore[no-untyped-call]


class _Tcp(_Sliced, connection.Connection):
    pass


class _Tls(_Sliced, connection.SSLConnection):
    pass


class _Unix(_Sliced, connection.UnixDomainSocketConnection):
    pass


def read_url(url: str) -> dict[str, Any]:
    """The options for a redis-py connection to the first server that `url` names."""
    parts = urlsplit(url)
    if ":" in parts.netloc and "@" in parts.path + parts.fragment:
        raise ValueError("The rest of a password would be taken for the address.")
    options = {
        "protocol": 2,
        "socket_timeout": 10,
        "socket_connect_timeout": 3,
        "socket_read_size": 1 << 18,  # A draw from the replay is megabytes.
        "retry": Retry(NoBackoff(), 0),
        # redis-py's default of 100 is fewer than a large run's subscribers.
        "max_connections": 10_000,
        **connection.parse_url(url),
        "connection_class": {"redis": _Tcp, "rediss": _Tls, "unix": _Unix}[parts.scheme],
    }
    options.pop("node", None)
    return options


def further_nodes(url: str) -> list[Address]:
    """The address in each `node=HOST:PORT` of the URL's query: more nodes of the same cluster."""
    nodes = (node.rpartition(":") for node in parse_qs(urlsplit(url).query).get("node", []))
    return [(host.strip("[]"), int(port)) for host, _, port in nodes]


class ServerClient:
    """A client of a single server, which threads may share and which survives a fork.

    It sends over redis-py's connections directly, since redis-py's own client costs more time than
    a round trip.
    """

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url
        self._pool = redis.ConnectionPool(**options)
        self.redis = redis.Redis(connection_pool=self._pool)
        self._parsers = dict(self.redis.response_callbacks)
        self._idle: list[Any] = []
        self._pid = os.getpid()

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Sends `commands` in one round trip, and returns their replies.

        If the server refuses any, it raises the first such error once all the replies are read.
        """
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        # A connection that is interrupted, or outlives a `reset`, never gets back into the list.
        idle = self._idle
        try:
            link = idle.pop()
        except IndexError:
            link = self._pool.connection_class(**self._pool.connection_kwargs)
        packed = [hiredis.pack_command((*c[0].split(), *c[1:])) for c in commands]
        link.send_packed_command([b"".join(packed)], False)
        replies, refusal = [], None
        for command in commands:
            try:
                reply = link.read_response()
            except exceptions.ResponseError as error:
                refusal = refusal or error
            else:
                parse = self._parsers.get(command[0])
                replies.append(reply if parse is None else parse(reply))
        idle.append(link)
        if refusal is not None:
            raise refusal
        return replies

    def reset(self) -> None:
        """Closes the idle connections, so that new ones look the server's address up again.

        After a failover, that address leads to another server.
        """
        idle, self._idle = self._idle, []
        while idle:
            try:
                idle.pop().disconnect()
            except IndexError:  # Another thread took the last one.
                break

    def primary_of(self, key: str) -> str:
        """The name of the server that holds `key`. A single server's name is empty."""
        return ""

    def info(self, section: str) -> dict[str, dict[str, Any]]:
        """A section of `INFO`, under the server's name. It is empty if `INFO` is not allowed."""
        try:
            return {"": self.send([("INFO", section)])[0]}
        except exceptions.ResponseError:
            return {"": {}}

    def close(self) -> None:
        self.reset()
        self._pool.disconnect()


class ClusterClient:
    """A client of a Redis Cluster, with the same methods as `ServerClient`."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._listed = url, further_nodes(url)
        known = [ClusterNode(host, port) for host, port in self._listed]
        # Without a `url`, redis-py would ignore the connection class.
        first = f"redis://{urlsplit(url).netloc.rpartition('@')[2]}"
        if options.pop("db", 0):
            raise exceptions.RedisClusterException("A cluster has only the database 0.")
        self.redis: Any = RedisCluster(url=first, startup_nodes=known, **options)

    @property
    def url(self) -> str:
        """The URL that was given, with a `node=HOST:PORT` added for each node known now."""
        nodes = {(node.host, node.port) for node in self.redis.get_nodes()} - {*self._listed}
        query = urlencode([("node", f"{host}:{port}") for host, port in sorted(nodes)], safe=":")
        return f"{self._url}{'&' if '?' in self._url else '?'}{query}" if query else self._url

    def send(self, commands: Sequence[Command]) -> list[Any]:
        if len(commands) == 1:
            return [self.redis.execute_command(*commands[0])]
        pipeline = self.redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        replies = list(pipeline.execute(raise_on_error=False))
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def reset(self) -> None:
        """Does nothing, since redis-py follows a cluster's failovers by itself."""

    def primary_of(self, key: str) -> str:
        return str(self.redis.get_node_from_key(key).name)

    def info(self, section: str) -> dict[str, dict[str, Any]]:
        nodes = self.redis.get_primaries()
        try:
            return {node.name: self.redis.info(section, target_nodes=node) for node in nodes}
        except exceptions.ResponseError:
            return {node.name: {} for node in nodes}

    def close(self) -> None:
        self.redis.close()


NO_SUCH_KEY = "replayflow:nothing"
"""A key that is never written, for commands that only probe the server."""

COMMANDS = (
    *("EVAL", "EVALSHA", "TIME", "PUBLISH", "SUBSCRIBE", "EXISTS", "DEL", "SADD", "SMEMBERS"),
    *("GET", "SET", "APPEND", "STRLEN", "RPUSH", "LPOP", "LINDEX", "LRANGE", "LTRIM"),
    *("HGET", "HMGET", "HGETALL", "HKEYS", "HVALS", "HLEN", "HSTRLEN", "HEXISTS"),
    *("HSET", "HSETNX", "HINCRBY", "HDEL", "XADD", "XRANGE", "XLEN", "XDEL"),
    *("ZADD", "ZREM", "ZCARD", "ZCOUNT", "ZRANGE", "ZSCORE"),
)
"""The commands without which a run would fail sooner or later."""

_OLDEST_VERSION = (7, 0)
_FEATURES = Script(__file__, "features")


def fault_of_server(server: ServerClient, about: dict[str, Any]) -> str | None:
    """Why a server is unfit by its version or its commands, or None if it is not.

    `about` is its `INFO server`. The result completes a sentence that begins "Redis at URL".
    """
    version = str(about.get("redis_version", "7.0"))
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        return f"is {version}; 7.0 or later is needed."
    try:
        [described] = server.send([("COMMAND INFO", *COMMANDS)])
    except exceptions.ResponseError:  # A missing command is then named when it is first used.
        return None
    missing = [name for name, found in zip(COMMANDS, described, strict=False) if not found]
    return lacks(", ".join(missing)) if missing else None


def fault_of_scripting(client: ServerClient | ClusterClient) -> str | None:
    """Why a server cannot run replayflow's Lua scripts, or None if it can."""
    try:
        client.send([("EVAL", _FEATURES.source, 1, NO_SUCH_KEY)])
    except (exceptions.RedisError, exceptions.RedisClusterException) as error:
        # Any other error, such as an ACL's or a failover's, says nothing about its Lua.
        if type(error) is exceptions.ResponseError and not str(error).startswith("BUSY "):
            return (
                "cannot run Lua scripts that begin with `#!lua`, as Redis 7.0 does and Dragonfly "
                f"does not. Use Redis or Valkey. It answered: {error}"
            )
    return None


def lacks(commands: str) -> str:
    """The end of a sentence that says that a server does not know `commands`."""
    return f"lacks {commands}, which replayflow needs. Use a server where that is not disabled."
