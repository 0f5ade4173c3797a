"""Requests to a running service. Every failure becomes one sentence."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import TypeVar

import httpx
import msgspec

from tensorhop.cli.public import CommandError, authorization
from tensorhop_app.structs import api

_A = TypeVar("_A", bound=api.Answer)


class ServiceClient:
    def __init__(self, url: str) -> None:
        self.url = url
        # As in the mixin: no proxy from the environment, and the system's certificate authorities.
        self._http = httpx.Client(
            headers=authorization(), timeout=30, trust_env=False, verify=ssl.create_default_context()
        )

    def close(self) -> None:
        self._http.close()

    def get(self, route: str, kind: type[_A], /, **parameters: str | float | None) -> _A:
        with self.stream(route, **parameters) as response:
            answer = _decoded(response, kind)
        if answer is None:
            raise CommandError(f"What answers at {self.url} is not tensorhop; correct the address.")
        return answer

    @contextlib.contextmanager
    def stream(self, route: str, wait_s: float = 30, /, **parameters: str | float | None) -> Iterator[httpx.Response]:
        query = {name: value for name, value in parameters.items() if value is not None}
        timeout = httpx.Timeout(10, read=wait_s)
        try:
            with self._http.stream("GET", f"{self.url}/api/v1/{route}", params=query, timeout=timeout) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except httpx.ConnectError as error:
            raise CommandError(
                f"No service answers at {self.url} ({error}); start one with `tensorhop serve`, or correct the address."
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise CommandError(f"The request to {self.url} failed: {str(error) or type(error).__name__}.") from None

    def _refusal(self, response: httpx.Response) -> CommandError:
        if response.status_code == 401:
            return CommandError(f"{self.url} refused us; set TENSORHOP_TOKEN to the service's token.")
        refusal = _decoded(response, api.Refusal)
        detail = (refusal and refusal.detail) or "check that this is a tensorhop service."
        kind = Absent if response.status_code == 404 else CommandError
        return kind(f"{self.url} answered {response.status_code}: {detail}")


class Absent(CommandError):
    """The service has no such source, trace or route."""


def _decoded(response: httpx.Response, kind: type[_A]) -> _A | None:
    try:
        return msgspec.json.decode(response.read(), type=kind)
    except (msgspec.DecodeError, UnicodeError):
        return None
