"""The mixin's settings. A model's config parameters override the environment."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping, NamedTuple, TypeVar
from urllib.parse import urlsplit

from tensorhop import faults
from tensorhop.wire import DEFAULT_URL, MAX_WEIGHT

_T = TypeVar("_T")
_SWITCHES = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


class Settings(NamedTuple):
    url: str
    token: str
    sample: float | None  # None is `auto`
    disabled: bool
    probe: bool
    buffer_bytes: int


def read(parameters: dict[str, Any]) -> Settings:
    """A bad value never stops a model from loading: it is logged, and the model runs without us."""
    bad = []

    def setting(name: str, parse: Callable[[str], _T], default: str, expected: str) -> _T:
        text = parameters.get(name, {}).get("string_value", "").strip() or os.environ.get(name, "").strip()
        try:
            return parse(text or default)
        except (ValueError, KeyError):
            # The value stays out of the log: it may be, or hold, a secret.
            faults.warn_once(name, f"{name} must be {expected}. This model is not instrumented.")
            bad.append(name)
            return parse(default)

    settings = Settings(
        url=setting("TENSORHOP_URL", _url, DEFAULT_URL, "an http or https URL without a user name"),
        token=setting("TENSORHOP_TOKEN", _token, "", "printable ASCII"),
        sample=setting("TENSORHOP_SAMPLE", _sample, "auto", "auto or a fraction from 0 to 1"),
        disabled=setting("TENSORHOP_DISABLED", _switch, "0", "1 or 0"),
        probe=setting("TENSORHOP_PROBE", _switch, "1", "1 or 0"),
        buffer_bytes=setting("TENSORHOP_BUFFER_MB", _megabytes, "4", "a number above 0, up to 1024"),
    )
    return settings._replace(disabled=True) if bad else settings


def disabled_in_environment() -> bool:
    return _SWITCHES.get(os.environ.get("TENSORHOP_DISABLED", "").strip().lower(), False)


def tap_wanted(environment: Mapping[str, str]) -> bool:
    """A value that is not understood leaves the server alone, as it does a model."""
    tap = environment.get("TENSORHOP_TAP", "").strip().lower()
    if tap and tap not in _SWITCHES:
        faults.warn_once("TENSORHOP_TAP", "TENSORHOP_TAP must be 1 or 0. It is taken as 0.")
    given = {name: {"string_value": value} for name, value in environment.items()}
    return _SWITCHES.get(tap or "1", False) and not read(given).disabled


def shortcut_wanted() -> bool:
    """Not a model's parameter: the hooks go in before its config is known."""
    text = os.environ.get("TENSORHOP_SHORTCUT", "").strip().lower() or "1"
    if text not in _SWITCHES:
        faults.warn_once("TENSORHOP_SHORTCUT", "TENSORHOP_SHORTCUT must be 1 or 0. It is taken as 0.")
    return _SWITCHES.get(text, False)


def _switch(text: str) -> bool:
    return _SWITCHES[text.lower()]


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username or " " in text:
        raise ValueError
    return _token(text)


def _token(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError
    return text


def _sample(text: str) -> float | None:
    if text.lower() == "auto":
        return None
    if not 0 <= float(text) <= 1:
        raise ValueError
    return float(text) if float(text) * MAX_WEIGHT >= 1 else 0.0


def _megabytes(text: str) -> int:
    if not 0 < float(text) <= 1024:
        raise ValueError
    return int(float(text) * 2**20)
