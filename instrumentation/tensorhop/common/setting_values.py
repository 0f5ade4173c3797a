"""What each of the mixin's settings may be. The service uses it too, to say why a model does not report."""

from __future__ import annotations

from typing import Any, Callable, Mapping, NamedTuple

from tensorhop.common.urls import bare_url

DEFAULT_URL = "http://127.0.0.1:7600"
MAX_WEIGHT = 1e9
SWITCHES = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


def _switch(text: str) -> bool:
    return SWITCHES[text.lower()]


def _url(text: str) -> str:
    from urllib.parse import urlsplit  # Importing the mixin need not pay for it.

    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username or " " in text:
        raise ValueError
    return bare_url(_token(text))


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


class _Setting(NamedTuple):
    parse: Callable[[str], Any]
    default: str
    expected: str


SETTINGS = {
    "TENSORHOP_URL": _Setting(_url, DEFAULT_URL, "an http or https URL without a user name"),
    "TENSORHOP_TOKEN": _Setting(_token, "", "printable ASCII"),
    "TENSORHOP_SAMPLE": _Setting(_sample, "auto", "auto or a fraction from 0 to 1"),
    "TENSORHOP_DISABLED": _Setting(_switch, "0", "1 or 0"),
    "TENSORHOP_PROBE": _Setting(_switch, "1", "1 or 0"),
    "TENSORHOP_BUFFER_MB": _Setting(_megabytes, "4", "a number above 0, up to 1024"),
    "TENSORHOP_PROFILE": _Setting(_switch, "1", "1 or 0"),
}


def parse(texts: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Every setting's value, and the names of those that were bad and so have their default."""
    values, bad = {}, []
    for name, setting in SETTINGS.items():
        try:
            values[name] = setting.parse(texts.get(name, "").strip() or setting.default)
        except (ValueError, KeyError):
            values[name] = setting.parse(setting.default)
            bad.append(name)
    return values, bad


def keeps_error_text(environment: Mapping[str, str]) -> bool:
    """Not a model's parameter, since one model's error becomes its callers'. Any other value masks."""
    return environment.get("TENSORHOP_ERROR_TEXT", "").strip().lower() == "full"


def describe_settings(texts: Mapping[str, str]) -> dict[str, Any]:
    """What in them could keep a model from reporting. Of a URL only the host is told, and of a token nothing."""
    given = [name for name in SETTINGS if texts.get(name, "").strip()]
    if not given:
        return {}
    values, bad = parse(texts)
    host = values["TENSORHOP_URL"].split("/")[2][:256]
    return {"given": given, "bad": bad, "disabled": values["TENSORHOP_DISABLED"], "host": host}


def describe_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    """What a snapshot tells of a server's environment."""
    instruments_all = environment.get("TENSORHOP_AUTO", "") not in ("", "0")
    return {"settings": describe_settings(environment), "instruments_all": instruments_all}
