"""Opens the embedded Redis to other machines, behind its generated password."""

import socket

from redis import ResponseError

from pipeline.errors import InputError
from pipeline.store.site import Site


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or any(map(str.isspace, host)):
        raise InputError(f"--listen takes HOST:PORT, as in 0.0.0.0:6379; got {address!r}.")
    return host.strip("[]"), int(port)


class Listener:
    def __init__(self, site: Site, host: str, port: int) -> None:
        if site.embedded is None:
            raise InputError("--listen opens the embedded Redis; your own is never reconfigured.")
        self._store, self._host, self._port = site.store, host, port
        self._password = site.embedded.password
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else host
        self.url = (
            f"redis://default:{self._password}@{f'[{shown}]' if ':' in shown else shown}:{port}"
        )
        self.open()

    def open(self) -> None:
        """Does nothing if it is open already. A server that has restarted is closed again."""
        if self._store.call("CONFIG GET", "port")["port"] == str(self._port):
            return
        try:
            # In this order, so that the port is never open without the password.
            for name, value in (
                ("requirepass", self._password),
                ("bind", self._host),
                ("port", self._port),
            ):
                self._store.call("CONFIG SET", name, value)
        except ResponseError:
            self.close()
            raise InputError(
                f"Cannot listen on {self._host}:{self._port}. "
                "Is the address this machine's, and the port free?"
            ) from None

    def close(self) -> None:
        self._store.call("CONFIG SET", "port", 0)
        self._store.call("CONFIG SET", "requirepass", "")
