"""Starts and finds the private Prefect server of a home folder, without importing Prefect."""

import fcntl
import os
import shutil
import socket
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from replayflow.pipeline.errors import InputError
from replayflow.pipeline.services.redis_server import secret
from replayflow.pipeline.services.service import Launch, Service
from replayflow.pipeline.services.telemetry import NO_TELEMETRY
from replayflow.pipeline.store.passwords import redact

# These services of Prefect's are turned off. They look after paused flow runs, concurrency limits
# and automations, which no run uses.
_IDLE_SERVICES = ("PAUSE_EXPIRATIONS", "REPOSSESSOR", "TRIGGERS")


class EmbeddedPrefect:
    """A hold on the Prefect server in `folder`, which is started if it is not running.

    The server listens on loopback, behind a generated password.
    """

    def __init__(self, folder: Path, program: Sequence[str]) -> None:
        """`program` is the command that serves Prefect. The port is added as its last word."""
        self._program = program
        self.folder, self.login_file = folder, folder / "login"
        self.client_folder = folder / "client"
        self._login = secret(self.login_file, prefix="replayflow:")
        self._service = Service(folder, self._launch)

    @property
    def page(self) -> str:
        """The URL of the server's web page."""
        return f"http://127.0.0.1:{self._port()}"

    def addresses(self) -> dict[str, str]:
        """The addresses that `replayflow server` prints for Prefect."""
        api, login = f"{self.page}/api", str(self.login_file)
        return {"prefect": self.page, "prefect_api": api, "prefect_login_file": login}

    def client_settings(self) -> dict[str, str]:
        """The environment variables that point Prefect's client at this server."""
        return {
            "PREFECT_API_URL": f"{self.page}/api",
            "PREFECT_API_AUTH_STRING": self._login,
            # A link into the older interface shows an error where it should ask for the login.
            "PREFECT_UI_URL": f"{self.page}/v2",
            # Each spares a client a request: the server is this same Prefect, with CSRF off.
            "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
        }

    def wait(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Waits until the server is up or `give_up()` is true, and returns whether it is up."""

        def explain(log: str) -> str:
            return f"The embedded Prefect server did not start. Its log ends:\n{log}"

        self._service.wait_until(lambda: self._is_up() or give_up(), explain)
        return self._is_up()

    def close(self) -> None:
        """Lets go of the server, which stops unless another command holds it."""
        self._service.release()

    def _port(self) -> int:
        """The port that the server has, or last had. It is 0 if there was none."""
        try:
            return int((self.folder / "port").read_text())
        except (OSError, ValueError):
            return 0

    def _is_up(self) -> bool:
        """Whether the port is open. The server binds it only once its database is ready."""
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port())) == 0

    def _launch(self) -> Launch:
        # The last port is used again if it is free, so that links to earlier runs still work.
        port = _free_port(self._port())
        (self.folder / "port").write_text(str(port))
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "REPLAYFLOW_"))
        }
        environment = {
            **inherited,
            **NO_TELEMETRY,
            "no_proxy": "*",
            # The paths are relative to the server's folder, in which it runs. Prefect would put an
            # absolute path into a URL without escaping it.
            "PREFECT_HOME": ".",
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
            "PREFECT_API_URL": f"{self.page}/api",
            "PREFECT_SERVER_API_AUTH_STRING": self._login,
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # The program sees to that.
            **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _IDLE_SERVICES},
            # This turns off the run-time type checks of a library that Prefect uses.
            "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
            "PREFECT_UI_STATIC_DIRECTORY": "ui",
        }
        return Launch([*self._program, str(port)], environment)


def remove_unless_held(folder: Path) -> None:
    """Removes the folder of a server that was started in vain, unless a command holds it."""
    with suppress(OSError), (folder / "holders.lock").open("a") as holders:
        fcntl.flock(holders, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)


def login_note(folder: Path, page: str) -> str:
    """A line that says where the login for `page` is, or "" if another server has that page."""
    port = folder / "port"
    if not (port.exists() and page.startswith(f"http://127.0.0.1:{port.read_text()}/")):
        return ""
    return f"\n  Its login is in {folder / 'login'}. `replayflow server` keeps the page up."


def _free_port(preferred: int) -> int:
    """`preferred` if that port is free on loopback, and otherwise any free one."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def check_users_prefect() -> None:
    """Refuses a `PREFECT_API_URL` at which nothing answers."""
    url = os.environ.get("PREFECT_API_URL")
    if not url or "@" in url:
        return
    try:
        urllib.request.urlopen(f"{url.rstrip('/')}/health", timeout=10).close()
    except urllib.error.HTTPError:
        return  # Something answers. Whether it lets us in is for Prefect's client to find out.
    except (OSError, ValueError) as error:
        reason = getattr(error, "reason", error)
        if "SSL" not in str(reason):  # Prefect has its own certificate settings.
            raise InputError(
                f"Cannot reach Prefect at {redact(url)}: {reason}\n"
                "Start that server, or unset PREFECT_API_URL to use an embedded one."
            ) from None
