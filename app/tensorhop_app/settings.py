"""What the service can be told, checked before anything starts."""

import ipaddress
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

_HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", re.ASCII)
_PATH_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)*/?", re.ASCII)


class StartupError(Exception):
    """The service cannot start. The text is one sentence with the remedy."""


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 7600
    data_dir: Path | None = None
    """Where the history is kept. None keeps it in memory."""
    triton_urls: tuple[str, ...] = field(default=(), repr=False)
    recordings: tuple[Path, ...] = ()
    token: str | None = field(default=None, repr=False)
    allow_unauthenticated: bool = False
    """Listen beyond loopback although there is no token."""
    allowed_hosts: tuple[str, ...] = ()
    """More names that a Host header may hold: `name`, `*.domain` or `*`."""
    root_path: str = ""
    """The path prefix that a proxy leaves on requests."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    otlp_url: str | None = field(default=None, repr=False)
    retention_hours: float = 72.0
    max_store_mb: float = 256.0
    history_days: float = 30.0
    clickhouse_url: str | None = field(default=None, repr=False)
    """Keeps the history there instead, with that of other services."""
    clickhouse_password: str | None = field(default=None, repr=False)

    @property
    def on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def check(self) -> None:
        """Raises StartupError for the first setting that cannot work."""
        self._check_access()
        if not 0 <= self.port <= 65535:
            raise StartupError(f"There is no port {self.port}: pass a --port from 1 to 65535.")
        for option, value in (
            ("--retention-hours", self.retention_hours),
            ("--max-store-mb", self.max_store_mb),
            ("--history-days", self.history_days),
        ):
            if not (math.isfinite(value) and value > 0):
                raise StartupError(f"{option} is {value:g}: pass a number above 0.")
        if not all(_is_http_url(url if "://" in url else f"http://{url}") for url in self.triton_urls):
            raise StartupError("--triton is not an HTTP address: pass one such as http://localhost:8000.")
        if self.otlp_url is not None and not _is_http_url(self.otlp_url):
            raise StartupError("--otlp is not an HTTP address: pass one such as http://localhost:4318.")
        if self.clickhouse_url is not None and not _is_http_url(self.clickhouse_url):
            raise StartupError("--clickhouse is not an HTTP address: pass one such as http://localhost:8123/tensorhop.")
        if self.clickhouse_url is not None and self.data_dir is not None:
            raise StartupError("--clickhouse and --data-dir each name a place for the history: leave one out.")

    def _check_access(self) -> None:
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise StartupError("TENSORHOP_TOKEN cannot travel in a header: use printable ASCII without spaces.")
        if not (self.on_loopback or self.token or self.allow_unauthenticated):
            raise StartupError(
                f"Listening on {self.host or 'every address'} lets other machines in: "
                "set TENSORHOP_TOKEN, or pass --allow-unauthenticated."
            )
        for name in self.allowed_hosts:
            if not _HOST_PATTERN.fullmatch(name):
                raise StartupError(f"--allowed-host {name!r} is not a host name: leave out the scheme, port and path.")
        if not _PATH_PREFIX.fullmatch(self.root_path):
            raise StartupError(f"--root-path {self.root_path!r} is not a path prefix: pass one such as /tensorhop.")
        if self.tls_key and not self.tls_cert:
            raise StartupError("--tls-key needs its certificate: pass --tls-cert too.")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        # After a slash in a password, the rest of it would be taken for the path, and shown.
        splits_password = "@" in parts.path.replace("/@", "")
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not splits_password
    except ValueError:
        return False
