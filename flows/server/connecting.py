"""Chooses the Prefect server: the user's if they have configured one, else the home's own."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from replayflow.pipeline.processes.starters import python_module
from replayflow.pipeline.services.home import make_folder
from replayflow.pipeline.services.prefect_server import EmbeddedPrefect, remove_unless_held


def users_api_url() -> str | None:
    """The Prefect server that the user's environment or profile names, if any."""
    from prefect.settings import Settings

    return Settings().api.url


@contextmanager
def embedded_unless_configured(
    home: Path, on_start: Callable[[], None] = lambda: None
) -> Iterator[EmbeddedPrefect | None]:
    """Starts the home's server without waiting for it. Yields None if the user has their own.

    It calls `on_start` as soon as it holds the server, which is before it imports Prefect.
    """
    if not os.environ.get("PREFECT_API_URL"):
        is_new = not (home / "prefect").exists()
        folder = make_folder(home, "prefect")
        # Prefect takes a while to say whether a profile names a server, so ours starts meanwhile.
        with closing(EmbeddedPrefect(folder, python_module("replayflow.flows.server"))) as server:
            on_start()
            if not Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().exists():
                with variables({"PREFECT_HOME": str(server.client_folder)}):
                    import prefect  # noqa: F401  # It makes its home as it is imported.
            if not users_api_url():
                yield server
                return
        if is_new:
            remove_unless_held(folder)
    yield None


@contextmanager
def connected_to(server: EmbeddedPrefect | None) -> Iterator[None]:
    """Points Prefect's client at `server`, here and in the processes that Prefect starts."""
    if server is None:
        yield
        return
    settings = server.client_settings()
    # httpx sets up every proxy that it finds, and fails on some, unless all hosts are exempt.
    with variables({**settings, "PREFECT_HOME": str(server.client_folder), "no_proxy": "*"}):
        import prefect.settings

        updates = {getattr(prefect.settings, name): value for name, value in settings.items()}
        with prefect.settings.temporary_settings(updates):
            yield


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Sets environment variables for the length of the block. None unsets one."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(before)
