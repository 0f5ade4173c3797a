"""Posts batches to the service over one kept-alive connection."""

from __future__ import annotations

import http.client
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from tensorhop.common import faults
from tensorhop.common.wire import EVENTS_PATH

DELIVERED, RETRY, REFUSED = "delivered", "retry", "refused"
_TIMEOUT_S = 5.0
_ABOUT_THE_BATCH = (400, 413, 415, 422)


class Transport:
    def __init__(self, url: str, token: str) -> None:
        self._url = urlsplit(url)
        self._path = self._url.path.rstrip("/") + EVENTS_PATH
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._connection: HTTPConnection | None = None

    def post(self, body: bytes) -> str:
        reused = self._connection is not None
        try:
            connection = self._connection = self._connection or self._connect()
            connection.request("POST", self._path, body, self._headers)
            response = connection.getresponse()
            answer = response.read(500)
            if not response.isclosed():
                self.close()
        except (OSError, HTTPException, UnicodeError) as error:
            self.close()
            if reused and isinstance(error, (ConnectionError, HTTPException)):
                return self.post(body)  # The service closes idle connections.
            faults.warn_once(type(error), f"cannot reach {self._url.netloc} ({error}). Retrying in the background.")
            return RETRY
        if 200 <= response.status < 300:
            return DELIVERED
        # Anything else could be a proxy's answer, and hold the request's headers.
        detail = answer.decode(errors="replace") if answer.startswith(b'{"detail"') else response.reason
        faults.warn_once(response.status, f"{self._url.netloc} answered {response.status}: {detail}")
        return REFUSED if response.status in _ABOUT_THE_BATCH else RETRY

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connect(self) -> HTTPConnection:
        host, port = self._url.hostname or "", self._url.port
        if self._url.scheme == "http":
            return http.client.HTTPConnection(host, port or 80, timeout=_TIMEOUT_S)
        return http.client.HTTPSConnection(host, port or 443, timeout=_TIMEOUT_S)
