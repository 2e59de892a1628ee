"""Serves the dashboard's page, and a WebSocket that keeps it current.

Everything lies under a path that holds a random token. The token is not kept in a cookie, since a
browser would send that to every other server on this host too.
"""

import asyncio
import secrets
import socket
import time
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
from replayflow.pipeline.views.dashboard.address import Address
from replayflow.pipeline.views.dashboard.contents import LOOPBACK, ViewCache, as_json
from replayflow.pipeline.views.dashboard.feed import REDIS_ERRORS, Feed
from replayflow.pipeline.views.dashboard.rows import Row, Rows
from replayflow.pipeline.views.summary import command_line
from replayflow.pipeline.views.text import harmless

# A page waits this long between updates for each page that is in sight. Pages are drawn on the
# machine that trains, so they share one budget.
_PUSH_SECONDS = 0.5
_BEAT_SECONDS = 0.5
_REDIS_WAIT_SECONDS = 1
_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    ("Referrer-Policy", "same-origin"),  # The link to Prefect must not give the token away.
    ("Cache-Control", "no-cache"),  # The address stays the same after an upgrade.
    ("X-Content-Type-Options", "nosniff"),
]


class _Choice(BaseModel):
    """What a page asks to see: some runs against an axis, or nothing while it is hidden."""

    runs: list[str] = []
    axis: str | None = None
    hidden: bool = False


def serve(
    workspace: Workspace,
    address: Address,
    listener: socket.socket,
    announce: Callable[[str], None],
    flags: str,
) -> None:
    """Serves the dashboard on `listener`, with the token of `address`, until a signal comes.

    `announce` is given the page's address. `flags` are those that a command needs to find the same
    runs.
    """
    is_kept = address.port != 0
    token, address.port = address.token, listener.getsockname()[1]
    if (
        not is_kept
    ):  # Otherwise a second dashboard would take the address from the first one's pages.
        address.keep(workspace.home)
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
        announce(address.url)
        uvicorn.Server(config).run([listener])


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    """Wraps `app` to refuse a request that lacks the token, or names another host or site."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers, given = Headers(scope=scope), scope["path"].removeprefix("/").partition("/")[0]
        host = headers.get("host", "")
        if (
            secrets.compare_digest(given.encode(errors="replace"), token.encode())
            and host.partition(":")[0] in LOOPBACK  # Any port will do, so that a tunnel works.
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
        self._feed, self._rows = feed, Rows()
        self._views = ViewCache(workspace.home, self._rows)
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
        entries = self._feed.entries
        entry = entries.get(request.path_params["run"])
        if entry is None or entry.run.id != request.query_params.get("id", entry.run.id):
            return PlainTextResponse("That run has been deleted.", 404)
        try:
            # The runs of a group that has ended may have been resumed one by one.
            for one in entry.members(entries) if entry.event.ended else [entry]:
                if not one.event.ended:
                    request_stop(one.run)
        except (InputError, *REDIS_ERRORS) as error:
            return PlainTextResponse(harmless(error), 503)
        return Response(status_code=204)

    async def keep_current(self, socket: WebSocket) -> None:
        """Sends a page what has changed, at intervals and whenever it makes a new choice."""
        await socket.accept()
        page, choice = _Page(socket, self._feed, self._rows, self._views), _Choice()
        # A page that closes while it is being written to raises RuntimeError.
        with suppress(WebSocketDisconnect, RuntimeError, ValidationError), ExitStack() as stack:
            stack.callback(self._in_sight.discard, page)
            await socket.send_text(as_json(self._greeting))
            stack.callback(asyncio.create_task(page.beat()).cancel)
            while True:
                page.is_hidden = choice.hidden
                await page.send_rows()
                await page.send_view(choice)
                (self._in_sight.discard if choice.hidden else self._in_sight.add)(page)
                pause = None if choice.hidden else _PUSH_SECONDS * len(self._in_sight)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        choice = _Choice.model_validate_json(await socket.receive_text())
                    page.view = None
                    await asyncio.to_thread(self._feed.catch_up)


class _Page:
    """One open page. It remembers what it has been sent, so that only changes follow."""

    def __init__(self, socket: WebSocket, feed: Feed, rows: Rows, views: ViewCache) -> None:
        self._socket, self._feed, self._rows, self._views = socket, feed, rows, views
        self._sent: dict[str, Row] | None = None
        self.view: str | None = None
        self.is_hidden = False

    async def beat(self) -> None:
        """Keeps telling the page that all it has is current, or that Redis is away.

        A page that stops hearing this marks what it shows as out of date.
        """
        with suppress(WebSocketDisconnect, RuntimeError):
            while True:
                if not self.is_hidden:
                    news = {"type": "beat", "time": time.time(), "cut_off": self._feed.is_cut_off}
                    await self._socket.send_text(as_json(news))
                await asyncio.sleep(_BEAT_SECONDS)

    async def send_rows(self) -> None:
        rows, sent = await asyncio.to_thread(self._rows.get, self._feed.entries), self._sent or {}
        changed = [row for name, row in rows.items() if sent.get(name) is not row]
        gone = [name for name in sent if name not in rows]
        if changed or gone or self._sent is None:
            news = {"type": "runs", "changed": changed, "gone": gone, "whole": self._sent is None}
            await self._socket.send_text(as_json(news))
        self._sent = rows

    async def send_view(self, choice: _Choice) -> None:
        if not choice.runs or self._feed.is_cut_off:
            return
        # The page learns otherwise that Redis is away, or that a run was deleted.
        with suppress(InputError, SupersededError, *REDIS_ERRORS):
            asked = choice.runs, choice.axis, self._feed.entries
            view = await asyncio.to_thread(self._views.get, *asked)
            if view is not self.view:
                self.view = view
                await self._socket.send_text(view)
