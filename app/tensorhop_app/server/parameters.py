"""The query parameters that many reads share."""

import math
from datetime import datetime, timezone
from typing import Annotated

import msgspec
from fastapi import Depends, Query

from tensorhop_app.structs.queries import BadQuery, Scope

MAX_SECONDS = 10**10
MAX_LISTED = 1000

Window = Annotated[float | None, Query(gt=0, le=10**9, allow_inf_nan=False)]
Ago = Annotated[float, Query(ge=0, le=10**9, allow_inf_nan=False)]
From = Annotated[str | None, Query(alias="from")]
Limit = Annotated[int | None, Query(ge=1, le=MAX_LISTED)]


def moment(name: str, text: str | None) -> float | None:
    """In Unix seconds. An ISO time without a zone is in UTC."""
    if not text:
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = _iso_seconds(text)
    if not (math.isfinite(seconds) and 0 <= seconds <= MAX_SECONDS):
        raise BadQuery(f"The parameter {name} should be Unix seconds, or an ISO 8601 time such as 2026-03-01T12:00Z.")
    return seconds


def _iso_seconds(text: str) -> float:
    # In an address, a zone's unescaped plus arrives as a space.
    written = f"{text[:11]}{text[11:].replace(' ', '+')}"
    # Before Python 3.11, fromisoformat takes neither a Z nor every length of fraction.
    try:
        try:
            at = msgspec.convert(written, datetime)
        except msgspec.ValidationError:
            at = datetime.fromisoformat(written.replace("Z", "+00:00"))
        return at.replace(tzinfo=at.tzinfo or timezone.utc).timestamp()
    except (ValueError, OverflowError):
        return math.nan


def scope_of(
    source: str | None, window: float | None, ago: float, since: str | None, until: str | None, version: str | None,
    prefix: str = "",
) -> Scope:  # fmt: skip
    since_s, until_s = moment(f"{prefix}from", since), moment(f"{prefix}to", until)
    if since_s is not None and until_s is not None and (since_s >= until_s or window is not None):
        problem = f"should be before {prefix}to" if since_s >= until_s else f"and {prefix}to leave no room for window"
        raise BadQuery(f"The parameter {prefix}from {problem}.")
    if ago and until_s is not None:
        raise BadQuery(f"The parameters {prefix}ago and {prefix}to both give the end: leave one out.")
    return Scope(source or None, window, ago, since_s, until_s, version or None)


async def _scope(
    source: str | None = None,
    window: Window = None,
    ago: Ago = 0.0,
    since: From = None,
    to: str | None = None,
    version: str | None = None,
) -> Scope:
    return scope_of(source, window, ago, since, to, version)


TheScope = Annotated[Scope, Depends(_scope)]
