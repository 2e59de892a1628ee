"""Starts and finds the private Redis server of a home folder."""

import hashlib
import os
import secrets
import shlex
import socket
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from replayflow.pipeline.errors import InputError, StoreError
from replayflow.pipeline.services import append_only_file
from replayflow.pipeline.services.memory import machine_bytes, process_bytes
from replayflow.pipeline.services.redis_binary import redis_server
from replayflow.pipeline.services.service import Launch, Service

_SOCKET_PATH_BYTES = 100
_MEMORY_SHARE = 0.7

SETTINGS = {
    "appendonly": "yes",
    # `everysec` can reply before it writes, so a kill -9 could lose acknowledged rows.
    "appendfsync": "no",
    # Redis's own repair leaves a cut transaction open, and a later start applies its first half.
    "aof-load-truncated": "no",
    "auto-aof-rewrite-min-size": "32mb",
    "maxmemory-policy": "noeviction",
    "save": "",
}


class EmbeddedRedis:
    """A hold on the Redis server in `folder`, which is started if it is not running.

    The server listens on a Unix socket that only the folder's user can reach. Making this object
    waits until the server has loaded its data.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.socket = _socket_path(folder)
        self._manifest = folder / "appendonlydir" / "appendonly.aof.manifest"
        self._service = Service(folder, self._launch)
        try:
            self.password = secret(folder / "password")
            self._service.wait_until(self._accepts, self._explain)
        except BaseException:
            self.release()
            raise
        # The server asks for the password only while it is open to other machines. At other
        # times it accepts any, so one URL serves both.
        self.url = f"unix://default:{self.password}@{quote(str(self.socket))}"

    def revive(self) -> None:
        """Starts a new keeper if the old one was killed. A living keeper restarts Redis by itself.

        It raises `StoreError` if the keeper has given up on the server.
        """
        with suppress(OSError):  # If the home is gone, the wait for Redis just runs out.
            if not self._service.keep():
                raise StoreError(self._explain(self._service.log_tail()))

    def release(self) -> None:
        """Lets go of the server, which stops unless another command holds it."""
        self._service.release()

    def _launch(self) -> Launch:
        own = {"dir": self.folder, "port": 0, "unixsocket": self.socket, "unixsocketperm": 700}
        own["hz"] = 100  # Redis acts on SIGTERM at its next tick, and a command waits for that.
        # At its own memory limit Redis refuses rows, and the run fails with a checkpoint. At the
        # system's limit, Redis would crash.
        own["maxmemory"] = int(_MEMORY_SHARE * min(machine_bytes(), process_bytes()))
        words = (word for k, v in {**SETTINGS, **own}.items() for word in (f"--{k}", str(v)))
        return Launch(
            [redis_server(), *words],
            mend=[sys.executable, "-I", "-S", append_only_file.__file__, str(self._manifest)],
            # Redis loads a last command whose value ends in zeros as if it were whole.
            mend_first=append_only_file.ends_in_zeros(self._manifest),
        )

    def _accepts(self) -> bool:
        """Whether the server has loaded its files. It already listens while it loads them."""
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.settimeout(5)
                probe.connect(str(self.socket))
                probe.sendall(f"AUTH default {self.password}\r\nDBSIZE\r\n".encode())
                with probe.makefile("rb") as replies:
                    replies.readline()
                    return replies.readline().startswith(b":")
            except OSError:
                return False

    def _explain(self, log: str) -> str:
        """The message for a server that does not stay up, given the end of its `log`."""
        remedy = "If the disk is full, free some space and try again."
        if "append only file" in log or "AOF" in log:
            server = Path(redis_server())
            checker = server.with_name(server.name.replace("-server", "-check-aof"))
            remedy += (
                " If the end of its append-only file is damaged, cut that off with\n"
                f"  {shlex.join([str(checker), '--fix', str(self._manifest)])}\nand resume."
            )
        return f"The embedded Redis does not stay up. Its log ends:\n{log}\n{remedy}"


def secret(file: Path, prefix: str = "") -> str:
    """The password in `file`. On first use, a random one that starts with `prefix` is written."""
    if not file.exists():
        draft = file.with_name(f"{file.name}.{secrets.token_hex(4)}")
        draft.touch(mode=0o600)
        with draft.open("w") as text:
            print(prefix + secrets.token_hex(24), end="", file=text, flush=True)
            os.fsync(text)  # Otherwise a power cut could leave an empty password.
        try:
            os.link(draft, file)  # Unlike a rename, this lets the first of two commands win.
        except FileExistsError:
            pass
        finally:
            draft.unlink()
    return file.read_text().strip()


def _socket_path(folder: Path) -> Path:
    """The path of the server's socket: in `folder`, or under /tmp if that would be too long."""
    inside = folder / "redis.sock"
    if len(os.fsencode(inside)) <= _SOCKET_PATH_BYTES:
        return inside
    # TMPDIR is ignored, since every command of this home must arrive at the same short path.
    short = Path(f"/tmp/replayflow-{os.getuid()}")
    short.mkdir(mode=0o700, exist_ok=True)
    about = short.lstat()
    if about.st_uid != os.getuid() or about.st_mode & 0o077:
        raise InputError(f"{short} is open to other users. Remove it, or use a shorter --home.")
    return short / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]}.sock"
