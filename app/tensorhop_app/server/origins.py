"""Which names the service answers to, and which sites may send a browser to it."""

import ipaddress
import socket
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from tensorhop_app.settings import Settings


class OriginPolicy:
    def __init__(self, settings: Settings) -> None:
        self._proxies = {name.lower() for name in settings.allowed_hosts}
        self._names = {"localhost", settings.host.lower(), *self._proxies}
        self._any_address = not settings.on_loopback
        if not settings.on_loopback:
            self._names.add(socket.gethostname().lower())
            # A cluster reaches a service by names that it cannot know. The token, not the name, guards it there.
            if settings.token and not settings.allowed_hosts:
                self._names.add("*")
        # Every batch asks, and with the same few names.
        self.answers_to = lru_cache(16)(self._answers_to)

    def _answers_to(self, host_header: str) -> bool:
        """Stops DNS rebinding, in which a page makes its own name point at this service."""
        name = _host_name(f"//{host_header}")
        if not name:
            return False
        if any(fnmatchcase(name, pattern) for pattern in self._names):
            return True
        try:
            return ipaddress.ip_address(name).is_loopback or self._any_address
        except ValueError:
            return False

    def is_cross_site(self, method: str, headers: Headers) -> bool:
        """True for all that another site's page can make a browser send, except following a link."""
        site = headers.get("sec-fetch-site")
        if site is not None:
            follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not follows_link
        # Over plain HTTP beyond loopback, browsers send only Origin. Other clients send neither.
        origin = headers.get("origin")
        if origin is None or origin.partition("://")[2].lower() == headers.get("host", "").lower():
            return False
        # A proxy that rewrites Host leaves its own name in Origin.
        return _host_name(origin) not in self._proxies - {"*", _host_name(f"//{headers.get('host', '')}")}


def _host_name(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return "" if parts.path or "@" in parts.netloc else (parts.hostname or "").removesuffix(".")
