"""The mixin's settings. A model's config parameters override the environment."""

from __future__ import annotations

import os
from typing import Any, Mapping, NamedTuple

from tensorhop.common import faults
from tensorhop.common.setting_values import SETTINGS, SWITCHES, parse


class Settings(NamedTuple):
    """In the order of SETTINGS."""

    url: str
    token: str
    sample: float | None  # None is `auto`
    disabled: bool
    probe: bool
    buffer_bytes: int
    profile: bool


def read(parameters: dict[str, Any]) -> Settings:
    """A bad value never stops a model from loading: it is logged, and the model runs without us."""
    given = {name: parameters.get(name, {}).get("string_value", "").strip() for name in SETTINGS}
    values, bad = parse({name: text or os.environ.get(name, "") for name, text in given.items()})
    for name in bad:
        # The value stays out of the log: it may be, or hold, a secret.
        faults.warn_once(name, f"{name} must be {SETTINGS[name].expected}. This model is not instrumented.")
    settings = Settings(*values.values())
    return settings._replace(disabled=True) if bad else settings


def disabled_in_environment() -> bool:
    return SWITCHES.get(os.environ.get("TENSORHOP_DISABLED", "").strip().lower(), False)


def _of(environment: Mapping[str, str]) -> Settings:
    return read({name: {"string_value": value} for name, value in environment.items()})


def probe_wanted(environment: Mapping[str, str]) -> bool:
    chosen = _of(environment)
    return chosen.probe and not chosen.disabled


def tap_wanted(environment: Mapping[str, str]) -> bool:
    """A value that is not understood leaves the server alone, as it does a model."""
    return _is_on("TENSORHOP_TAP", environment) and not _of(environment).disabled


def tensor_checks_wanted() -> bool:
    """Not a model's parameter, since one model's output is the next one's input."""
    return _is_on("TENSORHOP_TENSOR_CHECKS", os.environ)


def _is_on(name: str, environment: Mapping[str, str]) -> bool:
    text = environment.get(name, "").strip().lower()
    if text and text not in SWITCHES:
        faults.warn_once(name, f"{name} must be 1 or 0. It is taken as 0.")
    return SWITCHES.get(text or "1", False)
