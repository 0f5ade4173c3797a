"""Reads and completes tritonserver's command line."""

from __future__ import annotations

import os
from collections.abc import Sequence

_DEFAULT_PORTS = {"http": "8000", "grpc": "8001", "metrics": "8002"}
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def values(command: Sequence[str], *flags: str) -> list[str]:
    """The values of these flags, in both spellings: `--flag=value` and `--flag value`."""
    found: list[str] = []
    for index, word in enumerate(command):
        flag, equals, value = word.partition("=")
        if flag in flags:
            found += [value] if equals else command[index + 1 : index + 2]
    return found


def is_tritonserver(command: Sequence[str]) -> bool:
    return os.path.basename("".join(command[:1])) == "tritonserver"


def port(command: Sequence[str], kind: str) -> str:
    return _last(command, f"--{kind}-port", _DEFAULT_PORTS[kind])


def never_reloads(command: Sequence[str]) -> bool:
    """Triton also takes a flag's name cut short, and in doubt the answer is no."""
    modes = [word for word in command if word.startswith("--model-c") and "config" not in word]
    return len(modes) == values(command, "--model-control-mode").count("none")


def repositories(command: Sequence[str]) -> list[str]:
    return values(command, "--model-repository", "--model-store")


def loopback_defaults(command: Sequence[str]) -> list[str]:
    """Triton binds every interface unless it is told otherwise."""
    return [f"--{kind}-address=127.0.0.1" for kind in _DEFAULT_PORTS if not values(command, f"--{kind}-address")]


def listeners(command: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The address and port of each of the http, grpc and metrics endpoints that is switched on."""
    return {
        kind: (_last(command, f"--{kind}-address", "0.0.0.0"), port(command, kind))
        for kind in _DEFAULT_PORTS
        if _last(command, f"--allow-{kind}", "1").lower() not in ("0", "false", "off")
    }


def http_url(command: Sequence[str]) -> str | None:
    """None for a launcher script, whose flags are out of sight: the default port may be another server's."""
    address, number = listeners(command).get("http", ("", ""))
    if not number.isdigit() or not (repositories(command) or values(command, "--http-port")):
        return None
    host = _WILDCARDS.get(address, address)
    return f"http://[{host}]:{number}" if ":" in host else f"http://{host}:{number}"


def _last(command: Sequence[str], flag: str, default: str) -> str:
    return [default, *values(command, flag)][-1]
