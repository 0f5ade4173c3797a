"""Sizes, places and lists in sentences."""

from tensorhop_app import units


def size(count: float | None) -> str:
    return "size unknown" if count is None else units.size(count)


def at(line: str | None) -> str:
    return f" at {line}" if line else ""


def few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def listed(names: list[str]) -> str:
    """As code, in a sentence."""
    return joined([f"`{name}`" for name in names])


def rate(per_second: float) -> str:
    return units.number(float(f"{per_second:.2g}"))


def joined(parts: list[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last
