"""Files that a release wrote, and how to compare what it answered from them with today's answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

RELEASED = Path(__file__).parents[1] / "recordings" / "released"


def differences(then: Any, now: Any, where: str) -> Iterator[str]:
    """A key may have been added, and nothing else."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from differences(value, now[key], f"{where}.{key}") if key in now else [f"{where}.{key} is gone"]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, (old, new) in enumerate(zip(then, now, strict=True)):
            yield from differences(old, new, f"{where}[{index}]")
    elif then != now or isinstance(then, bool) != isinstance(now, bool):
        yield f"{where} was {then!r:.200}, and is {now!r:.200}"
