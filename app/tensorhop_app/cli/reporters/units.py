"""Amounts as people read them. An unknown value is never shown as 0."""

UNKNOWN = "unknown"


def count(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size(value: float | None) -> str:
    return _scaled(value, [("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1)])


def duration(nanoseconds: float | None) -> str:
    return _scaled(nanoseconds, [("s", 10**9), ("ms", 10**6), ("µs", 10**3), ("ns", 1)])


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _scaled(value: float | None, steps: list[tuple[str, int]]) -> str:
    if value is None:
        return UNKNOWN
    if value == 0:
        return "0"
    unit, factor = next((step for step in steps if abs(value) >= step[1]), steps[-1])
    return f"{count(value / factor)} {unit}"
