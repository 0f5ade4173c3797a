"""Where the service is, and the token that it may ask for."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from tensorhop.cli.errors import CommandError
from tensorhop.common.urls import bare_url
from tensorhop.common.wire import DEFAULT_URL

DEFAULT_HELP = f"default: $TENSORHOP_URL, or {DEFAULT_URL}"


def service_url(given: str | None) -> str:
    url = (given or os.environ.get("TENSORHOP_URL") or DEFAULT_URL).strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if "@" in url.replace("/@", ""):
        # Not quoted: the address goes into messages and reports, and this part is a password.
        raise CommandError("A service's address takes no user name or password; put the token in TENSORHOP_TOKEN.")
    if not valid:
        raise CommandError(f"{url!r} is not a service's address; write it like {DEFAULT_URL}.")
    return bare_url(url).rstrip("/")


def authorization() -> dict[str, str]:
    token = os.environ.get("TENSORHOP_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise CommandError("TENSORHOP_TOKEN may hold only printable ASCII characters.")
    return {"Authorization": f"Bearer {token}"} if token else {}
