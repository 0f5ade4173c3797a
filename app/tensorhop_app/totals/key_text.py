"""A key as it is stored: JSON that names its class and its labels, so that it outlasts changes to either.

A label that a key's class no longer has is left out, and one that was not stored takes its default. A key that cannot
be read in that way is another release's, and is passed over.
"""

import hashlib
import json
import sys
from functools import lru_cache
from typing import Any

from msgspec import NODEFAULT, Struct

from tensorhop_app.totals.keys import Key

_PACKAGE = "tensorhop_app."
_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def key_text(key: Key) -> str:
    return _encode(_plain(key))


def text_hash(text: str) -> int:
    """Names a key alike in every service. It has 63 bits, which every store can hold."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big") >> 1


@lru_cache(maxsize=8192)
def key_hash(key: Key) -> int:
    return text_hash(key_text(key))


def read_key(text: str) -> Key | None:
    try:
        key = _revived(json.loads(text))
    except (ValueError, TypeError, LookupError):
        return None
    return key if isinstance(key, Key) else None


@lru_cache(maxsize=1024)
def _defaults(kind: Any) -> dict[str, Any]:
    """Of every label of a Struct or a NamedTuple."""
    if issubclass(kind, tuple):
        return dict.fromkeys(kind._fields, NODEFAULT) | dict(kind._field_defaults)
    given = zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False)
    return dict.fromkeys(kind.__struct_fields__, NODEFAULT) | dict(given)


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return [_plain(item) for item in value]
    if isinstance(value, tuple | Struct):
        kind: Any = type(value)
        labels = ((label, getattr(value, label), default) for label, default in _defaults(kind).items())
        return {kind.__name__: {label: _plain(given) for label, given, default in labels if given != default}}
    return value


def _revived(value: Any) -> Any:
    if isinstance(value, str):
        return sys.intern(value)
    if isinstance(value, list):
        return tuple(map(_revived, value))
    if isinstance(value, dict):
        ((name, labels),) = value.items()
        kind = _class_named(name, frozenset(labels))
        return kind(**{label: _revived(labels[label]) for label in _defaults(kind) if label in labels})
    return value


@lru_cache(maxsize=1024)
def _class_named(name: str, labels: frozenset[str]) -> Any:
    """Only one of ours that holds values, so that a store can make us run nothing. Labels tell namesakes apart."""
    found = [
        kind
        for base in (Struct, tuple)
        for kind in _descendants(base)
        if kind.__name__ == name and kind.__module__.startswith(_PACKAGE) and kind.__hash__ is not None
    ]
    return max(found, key=lambda kind: (len(labels & _defaults(kind).keys()), -len(_defaults(kind))))


def _descendants(base: Any) -> list[Any]:
    return [kind for child in base.__subclasses__() for kind in (child, *_descendants(child))]
