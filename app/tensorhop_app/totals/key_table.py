"""Numbers the keys, and keeps their number bounded."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import cache
from typing import get_type_hints

from msgspec.structs import astuple

from tensorhop_app.totals.keys import OTHER, Key, Occurrences

MAX_KEYS = 200_000
# Past a limit, a new value is counted as OTHER. Tensors, lines and variants are limited for each model, shapes for
# each tensor.
LIMITS = {
    "model": 2000, "tensor": 200, "shape": 32, "line": 200, "variant": 200, "text": 200, "size": 1024, "revision": 200,
    "path": 400,
    "sampled_line": 1000,
}  # fmt: skip
# A table that is so full takes no new key with these labels, which leaves the rest of it to findings. Even a full one
# takes its models' exact counts.
_SHED_FROM = {
    "shape": 0.4,
    "sampled_line": 0.6,
    "size": 0.6,
    "tensor": 0.75,
    "text": 1.0,
    "line": 1.0,
    "variant": 1.0,
    "path": 1.0,
    "revision": 1.0,
}
_SHED_NOTHING_BELOW = min(_SHED_FROM.values())
_SHED_AS = {"model": "models", "shape": "shapes", "size": "batch_sizes", "tensor": "tensors", "revision": "findings"}


@cache
def limit_names(kind: type[Key]) -> list[str | None]:
    """For each label in order, or None where it can have only a few values."""
    hints = get_type_hints(kind, include_extras=True)
    return [getattr(hints[label], "__metadata__", (None,))[0] for label in kind.__struct_fields__]


@cache
def _model_label(kind: type[Key]) -> str | None:
    labels = zip(kind.__struct_fields__, limit_names(kind), strict=True)
    return next((label for label, limit in labels if limit == "model"), None)


def model_of(key: Key) -> str | None:
    """The first model that the key names."""
    label = _model_label(type(key))
    return None if label is None else getattr(key, label)


def without_detail(key: Key, limits: Collection[str]) -> Key:
    values = zip(limit_names(type(key)), astuple(key), strict=True)
    return type(key)(*[OTHER if limit in limits and value is not None else value for limit, value in values])


def shed_between(key: Key, folded: Key) -> str:
    """The most that was lost by counting one key under the other."""
    pairs = zip(limit_names(type(key)), astuple(key), astuple(folded), strict=True)
    lost = {limit for limit, given, kept in pairs if given != kept}
    if "variant" in lost:
        return "findings"
    return next(
        (_SHED_AS[limit] for limit in ("model", "revision", "tensor", "size", "shape") if limit in lost), "labels"
    )


def sheds(kind: type[Key], fullness: float) -> set[str]:
    """The labels that a new key must do without."""
    if fullness < _SHED_NOTHING_BELOW:
        return set()
    return {limit for limit, start in _SHED_FROM.items() if fullness >= (1.0 if kind is Occurrences else start)}


class KeyIndex:
    """Only ever grows, so another thread can read it."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.by_kind: defaultdict[type[Key], list[int]] = defaultdict(list)

    def append(self, key: Key) -> int:
        self.keys.append(key)
        self.by_kind[type(key)].append(len(self.keys) - 1)
        return len(self.keys) - 1


class KeyTable(KeyIndex):
    """With numbered keys, a period's totals are compact arrays."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[Key, int] = {}
        self._values: dict[tuple[Hashable, ...], set[Hashable]] = {}

    def number(self, key: Key) -> int:
        number = self.numbers.get(key)
        return self._place(self._fold(key, sheds(type(key), len(self.keys) / MAX_KEYS))) if number is None else number

    def carry_over(self, key: Key) -> int:
        """Takes a key from the table that this one replaces, however full it is."""
        return self._place(self._fold(key, set()))

    def _place(self, key: Key) -> int:
        number = self.numbers.get(key)
        if number is None:
            number = self.numbers[key] = self.append(key)
        return number

    def _fold(self, key: Key, shed: set[str]) -> Key:
        folded = []
        model = tensor = None
        for limit, value in zip(limit_names(type(key)), astuple(key), strict=True):
            if limit is not None and value is not None and value != OTHER:
                within = () if limit in ("model", "text", "size") else (model, tensor)
                value = self._admit(limit, within, value, limit in shed)
            if limit == "model" and model is None:
                model = value
            elif limit == "tensor":
                tensor = value
            folded.append(value)
        return type(key)(*folded)

    def _admit(self, limit: str, within: tuple[Hashable, ...], value: Hashable, shed: bool) -> Hashable:
        known = self._values.get((limit, *within), ())
        # Known values are shed too, since they can be combined in many ways. The reasons for a drop cannot.
        if value in known and (not shed or limit == "text"):
            return value
        if shed or len(known) >= LIMITS[limit]:
            return OTHER
        self._values.setdefault((limit, *within), set()).add(value)
        return value
