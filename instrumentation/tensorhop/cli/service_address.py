"""Where the service is, and the token that it may ask for."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from tensorhop.cli.errors import CommandError

DEFAULT_URL = "http://127.0.0.1:7600"
DEFAULT_HELP = f"default: $TENSORHOP_URL, or {DEFAULT_URL}"


def service_url(given: str | None) -> str:
    url = (given or os.environ.get("TENSORHOP_URL") or DEFAULT_URL).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise CommandError(f"{url!r} is not a service's address; write it like {DEFAULT_URL}.")
    return url.rstrip("/")


def authorization() -> dict[str, str]:
    token = os.environ.get("TENSORHOP_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise CommandError("TENSORHOP_TOKEN may hold only printable ASCII characters.")
    return {"Authorization": f"Bearer {token}"} if token else {}
