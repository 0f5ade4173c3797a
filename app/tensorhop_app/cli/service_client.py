"""Requests to a running service. Every failure becomes one sentence."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

import httpx

from tensorhop.cli.public import CommandError, authorization


class ServiceClient:
    def __init__(self, url: str) -> None:
        self.url = url
        # As in the mixin: no proxy from the environment, and the system's certificate authorities.
        self._http = httpx.Client(
            headers=authorization(), timeout=30, trust_env=False, verify=ssl.create_default_context()
        )

    def get(self, route: str, **parameters: str | float | None) -> dict[str, Any]:
        with self.stream(route, **parameters) as response:
            response.read()
            answer = _json_object(response)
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
        response.read()
        detail = (_json_object(response) or {}).get("detail") or "check that this is a tensorhop service."
        kind = Absent if response.status_code == 404 else CommandError
        return kind(f"{self.url} answered {response.status_code}: {detail}")


class Absent(CommandError):
    """The service has no such source, trace or route."""


def _json_object(response: httpx.Response) -> dict[str, Any] | None:
    try:
        answer = response.json()
    except ValueError:
        return None
    return answer if isinstance(answer, dict) else None
