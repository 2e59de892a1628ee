"""`Store`, a connection to Redis, Valkey or a cluster that outlasts restarts of the server."""

import re
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from redis import exceptions
from redis.client import PubSub

from replayflow.pipeline.errors import DiskFullError, InputError, StoreError, SupersededError
from replayflow.pipeline.store.clients import (
    NO_SUCH_KEY,
    ClusterClient,
    Command,
    ServerClient,
    fault_of_scripting,
    fault_of_server,
    further_nodes,
    lacks,
    read_url,
)
from replayflow.pipeline.store.passwords import redact
from replayflow.pipeline.store.scripts import Script, with_source

T = TypeVar("T")

WAIT_SECONDS = 120

# The most fields to read in one call. The server builds a whole reply in its own memory, and serves
# no one else meanwhile.
_CALL_FIELDS = 2048
_LEAST_VALUE_LIMIT = 1 << 20  # Redis accepts no lower proto-max-bulk-len.
_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
_REFUSED = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)


class Store:
    """Sends commands to Redis, and repeats them until `wait_seconds` pass without an answer.

    A reply can be lost after its command ran, so every write must be safe to repeat. An error that
    waiting cannot cure is raised at once, with a message that gives the remedy where there is one.
    """

    def __init__(self, url: str, wait_seconds: float = WAIT_SECONDS) -> None:
        self.shown_url = redact(url)
        self.wait_seconds = wait_seconds
        self.on_wait: Callable[[], None] = lambda: None
        """It is called between tries, so that waiting for Redis does not look like a hang."""
        self.home: Path | None = None
        """The home folder of the workspace that opened this connection."""
        self.is_embedded = False
        """Whether the server keeps its data in that home."""
        self._may_wait = True
        try:
            self._client = self._connect(url)
        except _REFUSED as error:
            raise InputError(f"Redis at {self.shown_url} refused the login: {error}") from None
        except _ERRORS as error:
            raise InputError(
                f"Cannot reach Redis at {self.shown_url}: {redact(str(error))}\n"
                "Check the URL and that the server is up."
            ) from None
        self.is_cluster = isinstance(self._client, ClusterClient)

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
                time.sleep(0.1)
            else:
                store.on_wait = on_wait
                return store

    @property
    def url(self) -> str:
        """The URL for another process to connect by. A cluster's names every node known now."""
        return self._client.url

    def call(self, *command: Any) -> Any:
        """Sends one command, and returns its reply as redis-py usually parses it."""
        return self.calls((command,))[0]

    def calls(self, commands: Sequence[Command]) -> list[Any]:
        """Sends several commands, or `Script.command`s, in one round trip to each server."""
        return self._retrying(lambda: self._send(commands))

    def run(self, script: Script, keys: Sequence[str], *args: Any) -> Any:
        """Runs a Lua script, and returns its reply."""
        return self.calls((script.command(keys, *args),))[0]

    def fields(self, key: str) -> dict[str, bytes]:
        """Reads all the fields of a hash."""
        return {name.decode(): value for name, value in self.call("HGETALL", key).items()}

    def values(self, key: str, fields: Sequence[Any]) -> list[Any]:
        """Reads any number of a hash's fields, with None for each one that is missing."""
        values = []
        for first in range(0, len(fields), _CALL_FIELDS):
            values += self.call("HMGET", key, *fields[first : first + _CALL_FIELDS])
        return values

    def scan(self, pattern: str) -> Iterator[str]:
        """The keys that match `pattern`, from every primary, in sorted order."""
        keys = self._retrying(lambda: set(self._client.redis.scan_iter(pattern, count=1000)))
        return (key.decode(errors="replace") for key in sorted(keys))

    def now(self) -> float:
        """Redis's clock, as Unix time."""
        seconds, microseconds = self.call("TIME")
        return float(seconds + microseconds / 1e6)

    def subscribe(self, channel: str) -> PubSub:
        """Subscribes to `channel`, and returns only once the server has confirmed that."""

        def open_subscription() -> PubSub:
            pubsub: PubSub = self._client.redis.pubsub()
            pubsub.subscribe(channel)
            pubsub.get_message(timeout=5)
            return pubsub

        return self._retrying(open_subscription)

    def primary_of(self, key: str) -> str:
        """The name of the server that holds `key`."""
        return self._client.primary_of(key)

    def memory(self) -> dict[str, dict[str, Any]]:
        """The `INFO memory` of each primary, by name. It is empty where `INFO` is not allowed."""
        return self._retrying(lambda: self._client.info("memory"))

    def memory_usage(self, keys: Sequence[str]) -> int | None:
        """The bytes that these keys take, or None where MEMORY USAGE is missing or not allowed."""

        def ask(key: str) -> int | None:
            try:
                return self._client.send([("MEMORY USAGE", key, "SAMPLES", 10_000)])[0] or 0
            except exceptions.ResponseError as error:
                if _is_transient(error):
                    raise
                return None

        sizes = self._retrying(lambda: [ask(key) for key in keys])
        return None if None in sizes else sum(filter(None, sizes))

    def require_value_fits(self, size_bytes: int, what: str) -> None:
        """Refuses a value so large that Redis would hang up in the middle of its upload.

        `what` names the value in the error.
        """
        self._retrying(lambda: self._probe_value_limit(size_bytes, what))

    def stop_waiting(self) -> None:
        """Makes each call that gets no answer fail at once, including those under way."""
        self._may_wait = False

    def close(self) -> None:
        self._client.close()

    def _connect(self, url: str) -> ServerClient | ClusterClient:
        """Connects to a server or to its cluster, and refuses one that lacks what is needed."""
        try:
            options = read_url(url)
            server = _first_that_answers(url, options, self.wait_seconds)
        except (ValueError, TypeError):
            # The parser's own message can quote a piece of the password.
            shown = self.shown_url if "://" in url else "The value given"
            raise InputError(
                f"{shown} is not a Redis URL. Expected redis://[USER:PASSWORD@]HOST:PORT, "
                "rediss://... or unix:///PATH, with any @, / or # in the password percent-encoded."
            ) from None
        [about] = server.info("server").values()
        client: ServerClient | ClusterClient = server
        fault = fault_of_server(server, about)
        if not fault and about.get("redis_mode", about.get("server_mode")) == "cluster":
            server.close()
            client = ClusterClient(url, options)
        if fault := fault or fault_of_scripting(client):
            client.close()
            raise InputError(f"Redis at {self.shown_url} {fault}")
        return client

    def _send(self, commands: Sequence[Command]) -> list[Any]:
        """Sends `commands` once, with the source of any script that the server does not know yet.

        Redis hangs up on a value that is too large, which looks like an outage. So after an error
        with a large value, this asks the server for its limit.
        """
        try:
            try:
                return self._client.send(commands)
            except exceptions.NoScriptError:
                return self._client.send([with_source(command) for command in commands])
        except _ERRORS:
            values = (len(word) for words in commands for word in words if isinstance(word, bytes))
            if (largest := max(values, default=0)) > _LEAST_VALUE_LIMIT:
                self._client.reset()
                self._probe_value_limit(largest, "a value")
            raise

    def _probe_value_limit(self, size_bytes: int, what: str) -> None:
        """Raises `InputError` if `size_bytes` is above the server's limit for one value."""
        try:
            # A bit's offset has the same limit as a value, and needs no right to call CONFIG.
            self._client.send([("GETBIT", NO_SUCH_KEY, 8 * size_bytes - 1)])
        except exceptions.ResponseError as error:
            if _is_transient(error):
                raise
            if "out of range" not in str(error):
                return  # A server without GETBIT does not tell its limit.
            raise InputError(
                f"Redis at {self.shown_url} cannot take {what} of {size_bytes / 1e6:,.1f} MB: "
                "that is above its proto-max-bulk-len. Use a smaller network, or a Redis where "
                "that setting and client-query-buffer-limit are higher."
            ) from None

    def _retrying(self, send: Callable[[], T]) -> T:
        """Calls `send` until it succeeds, fails for good, or `wait_seconds` have passed."""
        deadline, pause_seconds = None, 0.01
        while True:
            try:
                return send()
            except _ERRORS as error:
                if not _is_transient(error):
                    raise self._explain(error) from None
                last = error
            self._client.reset()
            if deadline is None:
                deadline = time.monotonic() + self.wait_seconds
                if isinstance(last, exceptions.ConnectionError):
                    continue  # The server may only have closed a connection that lay idle.
            if time.monotonic() >= deadline or not self._may_wait:
                raise StoreError(
                    f"Redis at {self.shown_url} gave no answer for {self.wait_seconds:g} s "
                    f"({redact(str(last))}). Bring it back, then resume."
                ) from None
            self.on_wait()
            time.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * 2, 0.25)

    def _explain(self, error: Exception) -> Exception:
        """Turns an error of Redis's into one that names the cause, if it is of a known kind."""
        text, where = str(error), f"Redis at {self.shown_url}"
        if "SUPERSEDED" in text:
            return SupersededError(text.partition("SUPERSEDED")[2].partition(" script:")[0].strip())
        if isinstance(error, exceptions.OutOfMemoryError) or "'maxmemory'" in text:
            more = "Give it more memory" if self.is_embedded else "Raise its maxmemory"
            return StoreError(
                f"{where} is at its memory limit. {more}, or free some with "
                "`replayflow delete`, then resume."
            )
        if "MISCONF" in text:
            return DiskFullError(f"{where} cannot write to its disk{self._why_full(text)}")
        if unknown := re.match(r"unknown command ['`](\w+)", text):
            return StoreError(f"{where} {lacks(unknown[1].upper())}")
        if isinstance(error, _REFUSED) or "ACL failure" in text:
            return StoreError(
                f"{where} refused a command: {text}. The user needs the keys and channels "
                "replayflow:*, and the commands +@all -@dangerous +info."
            )
        return error

    def _why_full(self, complaint: str) -> str:
        """The end of the sentence that says why Redis cannot write to its disk, with the remedy."""
        # Redis reports a write that a limit cut short as "No space left". The embedded server has
        # inherited its limit from a process like this one.
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if limit != resource.RLIM_INFINITY and self.shown_url.startswith("unix:"):
            return (
                f", where `ulimit -f` limits a file to {limit / 1e6:,.1f} MB. "
                "Raise that limit, see that the disk has space, then resume."
            )
        return f", which is probably full. Free some space, then resume. ({complaint})"


def _is_transient(error: Exception) -> bool:
    """Whether waiting may cure an error, as it does during a restart or a failover."""
    if str(error).startswith(("BUSY ", "NOREPLICAS ")):
        return True
    return isinstance(error, _TRANSIENT) and not isinstance(error, _REFUSED)


def _first_that_answers(url: str, options: dict[str, Any], wait_seconds: float) -> ServerClient:
    """Connects to the first of the nodes in `url` that answers."""
    *others, last = [options] + [options | {"host": h, "port": p} for h, p in further_nodes(url)]
    for node in others:
        with suppress(exceptions.ConnectionError, exceptions.TimeoutError):
            return _once_loaded(ServerClient(url, node), wait_seconds)
    return _once_loaded(ServerClient(url, last), wait_seconds)


def _once_loaded(server: ServerClient, wait_seconds: float) -> ServerClient:
    """Returns `server` once it has loaded its data, which it does after it starts to listen."""
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            # The probe is a read, since PING is refused while the server's disk is full.
            server.send([("EXISTS", NO_SUCH_KEY)])
            return server
        except exceptions.BusyLoadingError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
        except exceptions.ResponseError as error:
            if isinstance(error, _REFUSED):
                raise
            return server  # It is a node of a cluster that does not hold this key.
