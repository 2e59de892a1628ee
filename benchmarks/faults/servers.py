"""The single servers that a run is struck on, and the faults that make each lose writes."""

import random
import re
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import psutil
import redis
from redis.backoff import NoBackoff
from redis.exceptions import ClusterDownError, MovedError
from redis.retry import Retry

from benchmarks.faults.home import Home, require, wait_for
from benchmarks.faults.ledger import stored_among
from benchmarks.faults.shard import Shard
from replayflow.pipeline.services.redis_binary import redis_server

T = TypeVar("T")

_MULTI, _EXEC = b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"
_LOOKS_FOR_AN_INSERT = 40


class Redis:
    """The Redis of a run, as the harness reaches it through a socket."""

    def __init__(self, address: Path, run: str) -> None:
        self._address, self._run = address, run
        self.losses = 0
        """How often it was made to lose writes that it had acknowledged."""
        self.lacking: list[np.ndarray] = []
        """The row ids of each insert among those lost writes."""

    def ask(self, question: Callable[[redis.Redis], T]) -> T | None:
        """The answer to `question`, or None while the server is away."""
        away = suppress(redis.ConnectionError, redis.TimeoutError, ClusterDownError, MovedError)
        with away, closing(_client(self._address)) as client:
            return question(client)
        return None

    def insist(self, question: Callable[[redis.Redis], T]) -> T:
        return wait_for(lambda: self.ask(lambda client: [question(client)]), "Redis")[0]

    @cached_property
    def shard(self) -> Shard:
        return self.insist(lambda client: Shard(client, self._run))

    def ids(self) -> np.ndarray:
        """The ids of every row that is stored now."""
        return self.insist(self.shard.ids)

    def final_ids(self) -> np.ndarray:
        """The ids after one more start on its files, which would apply any half write."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def _count_loss(self, old: "Server", shard: Shard, kept: np.ndarray) -> None:
        """Notes the inserts in the log of a former primary that are not among the ids `kept`."""
        inserts = list(shard.inserts_in(_newest_log(old.folder).read_bytes()))
        for insert, stored in zip(inserts, stored_among(inserts, kept), strict=True):
            require(stored in (0, len(insert)), f"A replica has {stored} of {len(insert)} rows.")
            self.lacking += [] if stored else [insert]
        self.losses += 1

    def _point_at(self, server: "Server") -> None:
        draft = self._address.with_suffix(".new")
        draft.symlink_to(server.socket)
        draft.replace(self._address)


class Embedded(Redis):
    """The home's own Redis, which the product restarts."""

    def __init__(self, home: Home, run: str) -> None:
        self._folder = home.folder / "redis"
        super().__init__(self._folder / "redis.sock", run)

    def kill(self) -> bool:
        if server := self._process():
            server.kill()
        return bool(server)

    def cut(self, rng: random.Random) -> bool:
        """Kills it, and cuts its log at a random byte of the last write: if it can, an insert."""
        shard, server = self.shard, self._process()
        if not server:
            return False
        for looks_left in reversed(range(rng.choice([1, *[_LOOKS_FOR_AN_INSERT] * 3]))):
            server.suspend()
            while server.status() != psutil.STATUS_STOPPED:
                time.sleep(0.0002)
            file = _newest_log(self._folder)
            write = _last_write(file)
            inserts = list(shard.inserts_in(write))
            if write and (inserts or not looks_left):
                with file.open("r+b") as log:
                    log.truncate(file.stat().st_size - rng.randrange(1, len(write)))
                server.kill()
                self.losses += 1
                self.lacking += inserts
                return True
            server.resume()
            time.sleep(rng.uniform(0, 0.005))
        return False

    def final_ids(self) -> np.ndarray:
        with closing(Server(self._folder, self._address)):
            return self.ids()

    def _process(self) -> psutil.Process | None:
        """The server's process, or None until it has loaded its files."""
        found = self.ask(lambda client: (client.dbsize(), client.info("server")))
        with suppress(psutil.NoSuchProcess):
            return found and psutil.Process(found[1]["process_id"])
        return None


class Replicated(Redis):
    """A user's primary and replica. A link is their one address, and a failover moves it."""

    def __init__(self, home: Home, run: str) -> None:
        super().__init__(home.folder / "primary.sock", run)
        home.environment["REPLAYFLOW_REDIS_URL"] = f"unix://{self._address}"
        self._primary, self._replica = (
            Server(home.folder / name, home.folder / f"{name}.sock") for name in "ab"
        )
        self._replica.follow(self._primary)
        self._point_at(self._primary)

    def kill(self) -> bool:
        self._primary.close()
        self._primary.start()
        return True

    def fail_over(self, rng: random.Random) -> bool:
        """Promotes a replica that lacks the last writes. The old primary dies, or only stalls."""
        old, new, shard = self._primary, self._replica, self.shard
        if not new.has_caught_up_with(old):
            return False
        new.client.replicaof("NO", "ONE")
        time.sleep(rng.uniform(0, 0.1))
        dies = rng.random() < 0.5
        if dies:
            old.close()
        else:
            old.client.client_pause(60_000, all=False)
        self._count_loss(old, shard, shard.ids(new.client))
        self._point_at(new)
        if dies:
            old.start()
        old.follow(new)
        old.client.client_unpause()
        self._primary, self._replica = new, old
        return True

    def final_ids(self) -> np.ndarray:
        self.kill()
        return self.ids()

    def close(self) -> None:
        self._primary.close()
        self._replica.close()


class Server:
    """A Redis that the harness starts. Its log is never compacted, so every insert can be read."""

    def __init__(self, folder: Path, address: Path, options: Mapping[str, object] = {}) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.socket, self.client = folder, address, _client(address)
        self.port, self._options = free_port(), options
        self.start()

    def start(self) -> None:
        options = {
            "dir": self.folder,
            "unixsocket": self.socket,
            "unixsocketperm": 700,
            "bind": "127.0.0.1",
            "port": self.port,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "no",
            "auto-aof-rewrite-percentage": 0,
            "repl-diskless-sync-delay": 0,
            "logfile": "harness.log",
            **self._options,
        }
        words = (word for name, value in options.items() for word in (f"--{name}", str(value)))
        self._process = subprocess.Popen([redis_server(), *words])

        def is_loaded() -> bool:
            require(self._process.poll() is None, f"Redis did not start in {self.folder}.")
            with suppress(redis.ConnectionError):
                return not self.client.info("persistence")["loading"]
            return False

        wait_for(is_loaded, "Redis to load")

    def freeze(self) -> None:
        """Suspends it, so that its connections stay open and silent, as after a power cut."""
        psutil.Process(self._process.pid).suspend()

    def follow(self, primary: "Server") -> None:
        self.client.replicaof("127.0.0.1", primary.port)

    def has_caught_up_with(self, primary: "Server") -> bool:
        ours, theirs = self.client.info(), primary.client.info()
        is_rewriting = ours["aof_rewrite_in_progress"] or ours["aof_rewrite_scheduled"]
        is_linked = ours["master_link_status"] == "up" and not ours["loading"]
        return is_linked and not is_rewriting and ours["master_replid"] == theirs["master_replid"]

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess):
            server = psutil.Process(self._process.pid)
            for process in (*server.children(), server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._process.wait()
        self.client.close()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _client(address: Path) -> redis.Redis:
    return redis.Redis.from_url(f"unix://{address}", protocol=2, retry=Retry(NoBackoff(), 0))


def _newest_log(folder: Path) -> Path:
    manifest = folder / "appendonlydir" / "appendonly.aof.manifest"
    return manifest.with_name(re.findall(r"file (\S+) .*type i", manifest.read_text())[-1])


def _last_write(file: Path) -> bytes:
    """The last transaction, or the last command if that stands alone."""
    with file.open("rb") as log:
        log.seek(max(file.stat().st_size - (1 << 21), 0))
        end = log.read()
    if end.endswith(_EXEC):
        return end[end.rindex(_MULTI) :]
    starts = [found.start() for found in re.finditer(rb"\*\d+\r\n\$\d+\r\n[A-Za-z]+\r\n", end)]
    return end[starts[-1] :] if starts else b""
