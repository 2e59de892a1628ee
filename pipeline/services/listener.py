"""Opens the embedded Redis to other machines, behind its generated password."""

import fcntl
import socket

from redis import ResponseError

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.workspace import Workspace


def parse_address(address: str) -> tuple[str, int]:
    """Splits the value of `--listen` into its host and its port."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or any(map(str.isspace, host)):
        raise InputError(f"--listen takes HOST:PORT, as in 0.0.0.0:6379; got {address!r}.")
    return host.strip("[]"), int(port)


class Listener:
    """Keeps a TCP port of the embedded Redis open until it is closed. `url` is the way in.

    Invariant: the server asks for the password for as long as it has a TCP port or a TCP client.
    """

    def __init__(self, workspace: Workspace, host: str, port: int) -> None:
        if workspace.embedded is None:
            raise InputError("--listen opens the embedded Redis; your own is never reconfigured.")
        self._store, self._host, self._port = workspace.store, host, port
        self._password = workspace.embedded.password
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else host
        self.url = (
            f"redis://default:{self._password}@{f'[{shown}]' if ':' in shown else shown}:{port}"
        )
        self._lock = (workspace.embedded.folder / "listener.lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise InputError(
                f"Another `server --listen` is running for {workspace.home}."
            ) from None
        self.open()

    def open(self) -> None:
        """Opens the port unless it is open. Call this regularly, since a restart closes it."""
        address = {"bind": self._host, "port": str(self._port)}
        if self._store.call("CONFIG GET", *address) == address:
            return
        try:
            # The port is closed first. A listener that was killed may have left its own port open,
            # and that one must not be opened on the new host.
            for setting in (("requirepass", self._password), ("port", 0), *address.items()):
                self._store.call("CONFIG SET", *setting)
        except ResponseError:
            self.close()
            raise InputError(
                f"Cannot listen on {self._host}:{self._port}. "
                "Is the address this machine's, and the port free?"
            ) from None

    def close(self) -> None:
        """Closes the port, disconnects its clients, and only then stops asking for the password."""
        with self._lock:
            self._store.call("CONFIG SET", "port", 0)
            # Connections outlive the port, and one that never logged in would be let in next.
            for client in self._store.call("CLIENT LIST"):
                if "U" not in client["flags"]:
                    self._store.call("CLIENT KILL", "ID", client["id"])
            self._store.call("CONFIG SET", "requirepass", "")
