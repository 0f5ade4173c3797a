"""Ports and plain HTTP requests, without any third-party client."""

from __future__ import annotations

import errno
import http.client
import socket
import urllib.request

# A cluster's HTTP_PROXY must not catch requests to a server on this host.
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def answers(url: str) -> bool:
    try:
        direct.open(url, timeout=2).close()
    except (OSError, ValueError, http.client.HTTPException):
        return False
    return True


def port_in_use(host: str, port: int) -> bool:
    try:
        # With SO_REUSEADDR, as servers bind: a closed connection that lingers is no obstacle.
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False
