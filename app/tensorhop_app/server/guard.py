"""What every request passes through. Pure ASGI, because ingest does too."""

import logging
import math
import re
import time
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tensorhop.common.wire import EVENTS_PATH
from tensorhop_app.clock import service_time_ns
from tensorhop_app.server.credentials import Credentials
from tensorhop_app.server.origins import OriginPolicy
from tensorhop_app.server.responses import refusal
from tensorhop_app.server.sign_in import CHALLENGE, SIGN_IN_PATH, SIGN_OUT_PATH, sign_in_page
from tensorhop_app.settings import Settings

SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
        b"connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    # Under no-referrer a browser would post the sign-in form with "Origin: null".
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
# The sign-in form needs its styles.
_PUBLIC = re.compile(rf"/healthz|{SIGN_IN_PATH}|{SIGN_OUT_PATH}|/static(/[\w-]+)+\.css")
# A sender tries again within ten seconds.
_LATELY_S = 30

log = logging.getLogger(__name__)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, credentials: Credentials | None) -> None:
        self._app = app
        self._origins = OriginPolicy(settings)
        self._credentials = credentials
        self._prefix = settings.root_path.rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if self._prefix and scope["path"].startswith(self._prefix + "/"):
            scope = {**scope, "path": scope["path"].removeprefix(self._prefix)}
        started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = _secured(list(message.get("headers", ())), scope["path"])
            await send(message)

        try:
            handler = self._turn_away(Request(scope)) or self._app
            await handler(scope, receive, send_with_headers)
        except Exception:
            # Caught here, since Starlette's own 500 would be sent from outside, without the headers.
            log.exception("%s %r failed", scope["method"], scope["path"])
            if not started:
                failure = refusal(500, "tensorhop failed to answer, and its log says why.")
                await failure(scope, receive, send_with_headers)

    def _turn_away(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", ""), request.scope["path"]
        if not self._origins.answers_to(host):
            return refusal(403, f"This service does not answer to {host[:255]!r}: start it with --allowed-host NAME.")
        if self._origins.is_cross_site(request.method, request.headers):
            return refusal(403, "Requests from other sites' pages are refused.")
        if path == self._prefix:
            return RedirectResponse(f"{path.rpartition('/')[2]}/{_query(request)}")
        if self._is_admitted(request):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return sign_in_page(request, quote(path[1:]) + _query(request))
        if path == EVENTS_PATH:
            request.app.state.batch_refused_at = time.monotonic()
        return refusal(401, "The token is missing or wrong: send TENSORHOP_TOKEN as a bearer token.", CHALLENGE)

    def _is_admitted(self, request: Request) -> bool:
        if self._credentials is None or self._credentials.has_bearer(request):
            return True
        if _PUBLIC.fullmatch(request.scope["path"]):
            return True
        return request.method in ("GET", "HEAD") and self._credentials.has_session(request)


def refused_a_batch_lately(app: FastAPI) -> bool:
    return time.monotonic() - getattr(app.state, "batch_refused_at", -math.inf) < _LATELY_S


def _query(request: Request) -> str:
    query = quote(request.scope["query_string"], safe="/?&=%+")
    return f"?{query}" if query else ""


def _secured(headers: list[tuple[bytes, bytes]], path: str) -> list[tuple[bytes, bytes]]:
    if all(name != b"cache-control" for name, _ in headers):
        # Static files are checked against their ETag each time, so an upgrade never mixes old and new modules.
        headers.append((b"cache-control", b"no-cache" if path.startswith("/static/") else b"no-store"))
    # uvicorn's own Date is up to a second old, and a page that paused at that time would lose its latest requests.
    return [*headers, (b"tensorhop-time", b"%d" % (service_time_ns() // 10**9)), *SECURITY_HEADERS]
