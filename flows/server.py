"""Chooses the Prefect server: the user's if they have configured one, else the home's own."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.services.prefect_server import EmbeddedPrefect
from pipeline.services.workspace import Workspace


def users_api_url() -> str | None:
    """Prefect takes seconds to import, so it is asked only if a file of its may name a server."""
    if os.environ.get("PREFECT_API_URL"):
        return os.environ["PREFECT_API_URL"]
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    for file in (profiles, Path(".env"), Path("prefect.toml"), Path("pyproject.toml")):
        text = file.read_text(errors="replace") if file.is_file() else ""
        if re.search(r"(?i)prefect_api_url|tool\.prefect|api\.url|\[api\]", text):
            from prefect.settings import get_current_settings

            return get_current_settings().api.url
    return None


@contextmanager
def embedded_unless_configured(workspace: Workspace) -> Iterator[EmbeddedPrefect | None]:
    """Starts the home's server without waiting for it. Yields None if the user has their own."""
    if users_api_url():
        yield None
        return
    server = EmbeddedPrefect(workspace.folder("prefect"))
    try:
        yield server
    finally:
        server.release()


@contextmanager
def connected_to(server: EmbeddedPrefect | None) -> Iterator[None]:
    """Points Prefect's client at `server`, here and in the processes that Prefect starts."""
    if server is None:
        yield
        return
    settings = server.client_settings()
    exempt = ",".join(
        filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])
    )
    os.environ.update(settings, PREFECT_HOME=str(server.folder / "client"), no_proxy=exempt)
    (server.folder / "client").mkdir(exist_ok=True)
    import prefect.settings

    updates = {getattr(prefect.settings, name): value for name, value in settings.items()}
    with prefect.settings.temporary_settings(updates):
        yield
