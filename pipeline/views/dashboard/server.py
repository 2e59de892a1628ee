"""Serves the dashboard's page, and a WebSocket that keeps it current.

Everything lies under a path that holds a random token. The token is not kept in a cookie, since a
browser would send that to every other server on this host too.
"""

import asyncio
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from replayflow.pipeline.errors import InputError, SupersededError
from replayflow.pipeline.runs.catalog import request_stop
from replayflow.pipeline.services.workspace import Workspace
from replayflow.pipeline.views.dashboard.contents import ViewCache, as_json, row_of
from replayflow.pipeline.views.dashboard.feed import REDIS_ERRORS, Entry, Feed
from replayflow.pipeline.views.summary import command_line
from replayflow.pipeline.views.text import harmless

_HOSTS = ("127.0.0.1", "localhost")
# A page waits this long between updates for each page that is in sight. Pages are drawn on the
# machine that trains, so they share one budget.
_PUSH_SECONDS = 0.5
_REDIS_WAIT_SECONDS = 1
_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    ("Referrer-Policy", "same-origin"),  # The link to Prefect must not give the token away.
    ("X-Content-Type-Options", "nosniff"),
]


class _Choice(BaseModel):
    """What a page asks to see: some runs against an axis, or nothing while it is hidden."""

    runs: list[str] = []
    axis: str | None = None
    hidden: bool = False


def listen(port: int) -> socket.socket:
    """Opens a socket on loopback at `port`, or at a free port if that is 0."""
    try:
        return socket.create_server((_HOSTS[0], port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Leave --port out for a free one."
        ) from None


def serve(
    workspace: Workspace, listener: socket.socket, announce: Callable[[str], None], flags: str
) -> None:
    """Serves the dashboard on `listener` until a signal comes.

    `announce` is given the page's address. `flags` are those that a command needs to find the same
    runs.
    """
    token = secrets.token_urlsafe(24)
    workspace.store.wait_seconds = _REDIS_WAIT_SECONDS
    with Feed(workspace.store) as feed:
        pages = _Pages(workspace, feed, flags)
        routes = [
            WebSocketRoute("/live", pages.keep_current),
            Route("/stop/{run}", pages.stop, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        config = uvicorn.Config(
            _guarded(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token),
            headers=_HEADERS,
            lifespan="off",
            log_level="error",
            proxy_headers=False,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        announce(f"http://{_HOSTS[0]}:{listener.getsockname()[1]}/{token}/")
        uvicorn.Server(config).run([listener])


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    """Wraps `app` to refuse a request that lacks the token, or names another host or site."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers, given = Headers(scope=scope), scope["path"].removeprefix("/").partition("/")[0]
        host = headers.get("host", "")
        if (
            secrets.compare_digest(given.encode(errors="replace"), token.encode())
            and host.partition(":")[0] in _HOSTS  # Any port will do, so that a tunnel works.
            and headers.get("origin") in (None, f"http://{host}")
        ):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocket(scope, receive, send).close()
        else:
            words = "Open the address that `replayflow dashboard` has printed."
            await PlainTextResponse(words, 403)(scope, receive, send)

    return guard


class _Pages:
    """The server's two endpoints: the pages' WebSockets, and the Stop button's request."""

    def __init__(self, workspace: Workspace, feed: Feed, flags: str) -> None:
        self._feed, self._views = feed, ViewCache(workspace.home)
        self._in_sight: set[_Page] = set()
        self._greeting = {
            "type": "hello",
            "place": harmless(workspace.shown_url if workspace.own_url else workspace.home),
            "command": harmless(command_line("train CartPole-v1", flags)),
        }

    def stop(self, request: Request) -> Response:
        """Asks a run to stop.

        The page sends the run's `id`, so that a page which is out of date cannot stop a later run
        of the same name.
        """
        entry = self._feed.entries.get(request.path_params["run"])
        if entry is None or entry.run.id != request.query_params.get("id", entry.run.id):
            return PlainTextResponse("That run has been deleted.", 404)
        try:
            if not entry.event.ended:
                request_stop(entry.run)
        except (InputError, *REDIS_ERRORS) as error:
            return PlainTextResponse(harmless(error), 503)
        return Response(status_code=204)

    async def keep_current(self, socket: WebSocket) -> None:
        """Sends a page what has changed, at intervals and whenever it makes a new choice."""
        await socket.accept()
        page, choice = _Page(socket, self._feed, self._views), _Choice()
        # A page that closes while it is being written to raises RuntimeError.
        with suppress(WebSocketDisconnect, RuntimeError, ValidationError), ExitStack() as stack:
            stack.callback(self._in_sight.discard, page)
            await socket.send_text(as_json(self._greeting))
            while True:
                await page.send_rows()
                await page.send_view(choice)
                (self._in_sight.discard if choice.hidden else self._in_sight.add)(page)
                pause = None if choice.hidden else _PUSH_SECONDS * len(self._in_sight)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        choice = _Choice.model_validate_json(await socket.receive_text())
                        page.view = None


class _Page:
    """One open page. It remembers what it has been sent, so that only changes follow."""

    def __init__(self, socket: WebSocket, feed: Feed, views: ViewCache) -> None:
        self._socket, self._feed, self._views = socket, feed, views
        self._entries: dict[str, Entry] = {}
        self._is_cut_off: bool | None = None
        self.view: str | None = None

    async def send_rows(self) -> None:
        entries, is_cut_off = self._feed.entries, self._feed.is_cut_off
        changed = [row_of(e) for name, e in entries.items() if self._entries.get(name) is not e]
        gone = [name for name in self._entries if name not in entries]
        if changed or gone or is_cut_off != self._is_cut_off:
            news = {"type": "runs", "changed": changed, "gone": gone, "cut_off": is_cut_off}
            await self._socket.send_text(as_json(news))
        self._entries, self._is_cut_off = entries, is_cut_off

    async def send_view(self, choice: _Choice) -> None:
        chosen = [self._entries[name] for name in choice.runs if name in self._entries]
        if not chosen or self._is_cut_off:
            return
        # The page learns from the rows that Redis is away, or that a run was deleted.
        with suppress(InputError, SupersededError, *REDIS_ERRORS):
            view = await asyncio.to_thread(self._views.get, chosen, choice.axis)
            if view is not self.view:
                self.view = view
                await self._socket.send_text(view)
