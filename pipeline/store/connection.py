"""A connection to Redis, Valkey or a cluster that outlasts restarts of the server."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.client import PubSub
from redis.cluster import RedisCluster
from redis.retry import Retry

from pipeline.errors import DiskFullError, InputError, StoreError, SupersededError
from pipeline.store.passwords import redact
from pipeline.store.scripts import Script

T = TypeVar("T")

WAIT_SECONDS = 120

_OLDEST_VERSION = (7, 0)
_REFUSED = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)


class Store:
    """Sends commands, and sends them again until `wait_seconds` pass without an answer.

    A reply can be lost after its command ran, so every write must be safe to repeat.
    """

    def __init__(self, url: str, wait_seconds: float = WAIT_SECONDS) -> None:
        self.url = url
        self.wait_seconds = wait_seconds
        self.on_wait: Callable[[], None] = lambda: None
        """Called between tries, so that waiting for Redis does not look like a hang."""
        self._patient = True
        try:
            self._client: Any = self._connect()
        except _REFUSED as error:
            raise InputError(f"Redis at {redact(url)} refused the login: {error}") from None
        except (exceptions.RedisError, exceptions.RedisClusterException) as error:
            raise InputError(
                f"Cannot reach Redis at {redact(url)}: {redact(str(error))}\n"
                "Check the URL and that the server is up."
            ) from None
        self.is_cluster = isinstance(self._client, RedisCluster)

    @classmethod
    def again(cls, url: str, wait_seconds: float, on_wait: Callable[[], None]) -> Self:
        """Connects to a server that is known to exist, and may be in the middle of a restart."""
        deadline = time.monotonic() + wait_seconds
        while True:
            try:
                store = cls(url, wait_seconds)
            except InputError as error:
                if time.monotonic() > deadline:
                    raise StoreError(str(error)) from None
                on_wait()
                time.sleep(0.2)
            else:
                store.on_wait = on_wait
                return store

    def call(self, *command: Any) -> Any:
        """One command, with redis-py's usual parsing of the reply."""
        return self._patiently(lambda: self._client.execute_command(*command))

    def calls(self, commands: Sequence[Sequence[Any]]) -> list[Any]:
        """Several commands in one round trip to each server."""

        def send() -> list[Any]:
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

        return [self.call(*commands[0])] if len(commands) == 1 else self._patiently(send)

    def run(self, script: Script, keys: Sequence[str], *args: Any) -> Any:
        """A Lua script."""

        def send() -> Any:
            try:
                return self._client.execute_command("EVALSHA", script.sha, len(keys), *keys, *args)
            except exceptions.NoScriptError:
                return self._client.execute_command("EVAL", script.source, len(keys), *keys, *args)

        return self._patiently(send)

    def fields(self, key: str) -> dict[str, bytes]:
        """A whole hash."""
        return {name.decode(): value for name, value in self.call("HGETALL", key).items()}

    def now(self) -> float:
        """Redis's clock, as Unix time."""
        seconds, microseconds = self.call("TIME")
        return float(seconds + microseconds / 1e6)

    def subscribe(self, channel: str) -> PubSub:
        """A subscription that is in force by the time it is returned."""

        def open_subscription() -> PubSub:
            pubsub: PubSub = self._client.pubsub()
            pubsub.subscribe(channel)
            pubsub.get_message(timeout=5)
            return pubsub

        return self._patiently(open_subscription)

    def primary_of(self, key: str) -> str:
        """The name of the server that holds `key`."""
        return str(self._client.get_node_from_key(key).name) if self.is_cluster else ""

    def memory(self) -> dict[str, dict[str, Any]]:
        """`INFO memory` of each primary, by name. It is empty where INFO is not allowed."""
        servers = {"": self._client}
        if self.is_cluster:
            servers = {node.name: node.redis_connection for node in self._client.get_primaries()}
        return {name: _info(server, "memory") for name, server in servers.items()}

    def stop_waiting(self) -> None:
        """From now on a call that gets no answer fails at once, those under way included."""
        self._patient = False

    def close(self) -> None:
        self._client.close()

    def _connect(self) -> Any:
        options: dict[str, Any] = {
            "protocol": 2,
            # The default of 100 is fewer than the threads that watch a run's collectors.
            "max_connections": 10_000,
            "socket_timeout": 10,
            "socket_connect_timeout": 3,
            "socket_read_size": 1 << 18,  # A draw from the replay is megabytes.
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            parts = urlsplit(self.url)
            if ":" in parts.netloc and "@" in parts.path + parts.fragment:
                raise ValueError("The rest of a password would be taken for the address.")
            client = redis.Redis.from_url(self.url, **options)
            _wait_until_loaded(client, self.wait_seconds)
        except (ValueError, TypeError):
            # The parser's own message can quote a piece of the password.
            shown = redact(self.url) if "://" in self.url else "The value given"
            raise InputError(
                f"{shown} is not a Redis URL. Expected redis://[USER:PASSWORD@]HOST:PORT, "
                "rediss://... or unix:///PATH, with any @, / or # in the password percent-encoded."
            ) from None
        about = _info(client, "server")
        version = str(about.get("redis_version", "7.0"))
        if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
            raise InputError(f"Redis at {redact(self.url)} is {version}; 7.0 or later is needed.")
        if about.get("redis_mode", about.get("server_mode")) != "cluster":
            return client
        client.close()
        return RedisCluster.from_url(self.url, **options)

    def _patiently(self, send: Callable[[], T]) -> T:
        deadline, pause_seconds = None, 0.02
        while True:
            try:
                return send()
            except exceptions.RedisError as error:
                if not _passes(error):
                    raise self._explain(error) from None
                last: Exception = error
            except exceptions.RedisClusterException as error:
                last = error
            deadline = deadline or time.monotonic() + self.wait_seconds
            if time.monotonic() >= deadline or not self._patient:
                raise StoreError(
                    f"Redis at {redact(self.url)} gave no answer for {self.wait_seconds:g} s "
                    f"({redact(str(last))}). Bring it back, then resume."
                ) from None
            self.on_wait()
            time.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * 2, 0.5)

    def _explain(self, error: Exception) -> Exception:
        text, where = str(error), f"Redis at {redact(self.url)}"
        if "SUPERSEDED" in text:
            return SupersededError(text.partition("SUPERSEDED")[2].partition(" script:")[0].strip())
        if isinstance(error, exceptions.OutOfMemoryError) or "'maxmemory'" in text:
            return StoreError(
                f"{where} is at its memory limit. Raise its maxmemory, or free some with "
                "`replayflow delete`, then resume."
            )
        if "MISCONF" in text:
            return DiskFullError(
                f"{where} cannot write to its disk, which is probably full. "
                f"Free some space, then resume. ({text})"
            )
        if isinstance(error, _REFUSED) or "ACL failure" in text:
            return StoreError(
                f"{where} refused a command: {text}. The user needs the keys and channels "
                "replayflow:*, and the commands +@all -@dangerous +info."
            )
        return error


def _passes(error: Exception) -> bool:
    """Whether waiting may cure this error."""
    busy = str(error).startswith("BUSY ")
    return busy or (isinstance(error, _PASSING) and not isinstance(error, _REFUSED))


def _wait_until_loaded(client: redis.Redis, wait_seconds: float) -> None:
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            # A read, since PING is refused while the server's disk is full.
            client.exists("replayflow:names")
            return
        except exceptions.BusyLoadingError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        except exceptions.ResponseError as error:
            if isinstance(error, _REFUSED):
                raise
            return  # A cluster's node that does not hold this key.


def _info(client: Any, section: str) -> dict[str, Any]:
    try:
        return dict(client.info(section))
    except exceptions.ResponseError:
        return {}
