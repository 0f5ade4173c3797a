"""Amounts as people read them. An unknown value is never shown as 0.

web/static/js/core/format.js writes the same text, and one table tests both.
"""

from datetime import datetime, timezone
from decimal import ROUND_HALF_UP, Context, Decimal

UNKNOWN = "unknown"
_SIZES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
# Each unit starts where the one below would round to 1,000.
_TIMES = (("s", 1e9, 999.5e6), ("ms", 1e6, 999.5e3), ("µs", 1e3, 999.5))


def number(value: float | None) -> str:
    """Three significant digits, or all those before the point."""
    if value is None:
        return UNKNOWN
    return _rounded(value) if abs(value) >= 100 else _rounded(value, digits=3)


def count(value: float | None) -> str:
    """A whole number, unless that would make something look like nothing."""
    if value is None:
        return UNKNOWN
    return _rounded(value, digits=2) if value < 1 else _rounded(value)


def size(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    power = sum(abs(value) >= 1024**power for power in range(1, len(_SIZES)))
    return f"{number(value / 1024**power)} {_SIZES[power]}"


def duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return UNKNOWN
    for unit, factor, start in _TIMES:
        if abs(nanoseconds) >= start:
            return f"{number(nanoseconds / factor)} {unit}"
    return f"{number(nanoseconds)} ns" if nanoseconds else "0 µs"


def period(seconds: float) -> str:
    """A window's length. Only the service writes these."""
    for unit, factor in (("days", 86_400), ("h", 3600)):
        if seconds >= 2 * factor:
            return f"{number(seconds / factor)} {unit}"
    return f"{number(seconds)} s"


def moment(at_s: float, to: str = "minutes") -> str:
    """Only the service writes these."""
    return f"{datetime.fromtimestamp(at_s, timezone.utc).replace(tzinfo=None).isoformat(' ', to)} UTC"


def percent(share: float | None) -> str:
    """Never rounds a rare case away to 0% or 100%."""
    if share is None:
        return UNKNOWN
    if 0.99 < share < 1:
        rest = Context(prec=1, rounding=ROUND_HALF_UP).create_decimal_from_float((1 - share) * 100)
        return f"{round(100 - rest, 8).normalize():f}%"
    return f"{count(share * 100)}%"


def _rounded(value: float, digits: int | None = None) -> str:
    """To significant digits, or to a whole number. Halves go up, as in a browser; `format` takes them to even."""
    exact = Decimal(str(value))
    if digits is None:
        return f"{exact.to_integral_value(ROUND_HALF_UP):,f}"
    return f"{Context(prec=digits, rounding=ROUND_HALF_UP).normalize(exact):,f}"
