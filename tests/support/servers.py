"""Real Redis servers for tests to start, restart and stop."""

import os
import select
import socket
import subprocess
import threading
import time
from contextlib import suppress

import redis

from replayflow.pipeline.services.redis_binary import redis_server


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    """Returns the first true value of `condition()`."""
    deadline, pause_seconds = time.monotonic() + seconds, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 1.5, 0.05)
    return value


class RedisServer:
    """A server on loopback with persistence on. `TEST_REDIS_SERVER` names another program."""

    def __init__(self, folder, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self._command = [
            os.environ.get("TEST_REDIS_SERVER") or redis_server(),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder)),
            *("--appendonly", "yes", "--appendfsync", "no", "--save", ""),
            *map(str, options),
        ]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_for(self._answers, 20)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False


class Proxy:
    """One address in front of whichever server has the `port`. Open connections stay put."""

    def __init__(self, port):
        self.port = port
        self.replies_to_lose = 0
        """It hangs up in place of this many replies to scripts."""
        self.pause_seconds = 0
        """After each 64 KiB that a client sends."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.close()

    def _serve(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        ran_a_script = False
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self.port)) as server,
        ):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is client:
                    ran_a_script |= b"EVALSHA" in data
                    server.sendall(data)
                    time.sleep(self.pause_seconds * len(data) / (1 << 16))
                elif self.replies_to_lose and ran_a_script:
                    self.replies_to_lose -= 1
                    return
                else:
                    client.sendall(data)
