"""The application on a port, until a signal ends it."""

import asyncio
import errno
import gc
import logging
import socket
import ssl
import sys
from collections.abc import Callable
from types import FrameType

import uvicorn

from tensorhop.common.urls import without_url_secrets
from tensorhop_app.server.app import create_app
from tensorhop_app.settings import Settings, StartupError

# Well above the mixin's heartbeat, so that an idle connection isn't closed just as it is used.
_KEEP_ALIVE_S = 75
_HANG_UP_AFTER_S = 1


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_started: Callable[[], object], stopping: asyncio.Event) -> None:
        super().__init__(config)
        self._on_started = on_started
        self._stopping = stopping

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            self._on_started()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for open responses before it ends the lifespan, so streams have to hear of it first.
        self._stopping.set()
        asyncio.get_running_loop().call_later(_HANG_UP_AFTER_S, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        # Stalled clients, and idle ones that never answer TLS's goodbye. Their handlers see a plain disconnect.
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own raises the signal again afterwards, which would skip the caller's clean-up.
        self.should_exit = True


class _SecretlessFormatter(logging.Formatter):
    """Libraries quote the URLs that they were given."""

    def format(self, record: logging.LogRecord) -> str:
        return without_url_secrets(super().format(record))


def serve(settings: Settings, on_ready: Callable[[str], object] | None = None) -> None:
    """Returns after SIGINT or SIGTERM. `on_ready` gets the service's URL, on the event loop, once it answers."""
    settings.check()
    _check_certificate(settings)
    handler = logging.StreamHandler()
    handler.setFormatter(_SecretlessFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    with _listen(settings.host, settings.port) as listener:
        app = create_app(settings)
        config = uvicorn.Config(
            app,
            lifespan="on",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_HANG_UP_AFTER_S + 5,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        # Every full collection would otherwise walk the libraries and the recordings again, with ingest waiting.
        gc.freeze()
        # Traces hold no cycles, yet at the default threshold each batch's would set off a collection.
        gc.set_threshold(20_000, 20, 20)
        # A read gives up the GIL at each call into NumPy or the store, and a busy loop would then keep it for 5 ms.
        sys.setswitchinterval(0.0005)
        url = _url(settings, listener.getsockname()[1])
        _Server(config, lambda: on_ready and on_ready(url), app.state.stopping).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    listener = None
    try:
        # IPv4 first, since the mixin's default address is 127.0.0.1. asyncio turns off Nagle's algorithm only on
        # sockets that name their protocol.
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        if listener:
            listener.close()
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise StartupError(f"Port {port} is in use: stop what listens there, or pass another --port.") from None
        reason = getattr(error, "strerror", None) or error
        raise StartupError(f"Cannot listen on {host}:{port} ({reason}): pass another --host or --port.") from None
    return listener


def _check_certificate(settings: Settings) -> None:
    if settings.tls_cert:
        try:
            # The empty password makes an encrypted key an error, not a prompt.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, lambda: "")
        except OSError as error:
            reason = "not a matching pair" if isinstance(error, ssl.SSLError) else error.strerror
            raise StartupError(
                f"The certificate {settings.tls_cert} and its key cannot be loaded ({reason}): "
                "pass unencrypted PEM files as --tls-cert and --tls-key."
            ) from None


def _url(settings: Settings, port: int) -> str:
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
