"""Numbers the keys, and keeps their number bounded."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import get_type_hints

from msgspec.structs import astuple

from tensorhop_app.totals.keys import OTHER, Key

MAX_KEYS = 200_000
# Past a limit, a new value is counted as OTHER. Tensors, lines and variants are limited for each model, shapes for
# each tensor.
LIMITS = {"model": 2000, "tensor": 200, "shape": 32, "line": 200, "variant": 200, "text": 200, "size": 1024}


@cache
def _limit_names(kind: type[Key]) -> list[str | None]:
    """For each label in order, or None where it can have only a few values."""
    hints = get_type_hints(kind, include_extras=True)
    return [getattr(hints[label], "__metadata__", (None,))[0] for label in kind.__struct_fields__]


class KeyTable:
    """With numbered keys, a period's totals are compact arrays. Every source shares one table."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.by_kind: defaultdict[type[Key], list[int]] = defaultdict(list)
        self._numbers: dict[Key, int] = {}
        self._values: dict[tuple[Hashable, ...], set[Hashable]] = {}

    def number(self, key: Key) -> int:
        number = self._numbers.get(key)
        if number is None:
            key = self._fold(key)
            number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self.keys)
            self.keys.append(key)
            self.by_kind[type(key)].append(number)
        return number

    def _fold(self, key: Key) -> Key:
        folded = []
        model = tensor = None
        for limit, value in zip(_limit_names(type(key)), astuple(key), strict=True):
            if limit is not None and value is not None:
                value = self._admit(limit, () if limit in ("model", "text", "size") else (model, tensor), value)
            if limit == "model" and model is None:
                model = value
            elif limit == "tensor":
                tensor = value
            folded.append(value)
        return type(key)(*folded)

    def _admit(self, limit: str, within: tuple[Hashable, ...], value: Hashable) -> Hashable:
        # A full table still takes its models' exact counts, but no new detail.
        if len(self.keys) >= MAX_KEYS and limit != "model":
            return OTHER
        known = self._values.setdefault((limit, *within), set())
        if value not in known and len(known) >= LIMITS[limit]:
            return OTHER
        known.add(value)
        return value
