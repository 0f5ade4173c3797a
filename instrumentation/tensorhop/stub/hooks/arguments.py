"""Reads the arguments of pb_utils' constructors as pybind11 does, without running any method of the model's objects.

Hence the `issubclass(type(...))` and the unbound methods: `isinstance`, `str` and `int` all ask the object itself.
"""

from __future__ import annotations

import operator
from typing import Any, Collection

_SCALARS: tuple[type, ...] = (str, bytes, int, bool, type(None))
_OWN_CLASSES = ("Tensor", "PreferredMemory", "InferenceTrace")


class PlainTypes:
    """Those that Triton reads with no side effect, so that they can be given to it twice."""

    def __init__(self, module: Any) -> None:
        own = (getattr(module, name) for name in _OWN_CLASSES if hasattr(module, name))
        self._ids = frozenset(map(id, (*_SCALARS, *own)))

    def cover(self, values: Collection[Any]) -> bool:
        """Whether each is of such a type, or is a list, tuple or dict of them."""
        items: list[Any] = []
        for value in values:
            kind = type(value)
            items += value if kind is list or kind is tuple else (*value, *value.values()) if kind is dict else (value,)
        return self._ids.issuperset(map(id, map(type, items)))


class _Overheard:
    """Stands in for an object that converts itself to an integer, and keeps the answer that Triton gets."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.number: int | None = None

    def __index__(self) -> int:
        self.number = operator.index(self._given)
        return self.number

    def __int__(self) -> int:
        self.number = int(self._given)
        return self.number

    def __repr__(self) -> str:
        return repr(self._given)  # Triton quotes the arguments that it refuses.


def overhear(
    args: tuple[Any, ...], kwargs: dict[str, Any], names: list[str], integers: Collection[str]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments to give Triton, so that `plain` can afterwards read those named in `integers`."""

    def given(name: str, value: Any) -> Any:
        kind = type(value)
        converts = name in integers and not issubclass(kind, (int, float)) and _defines(kind, "__index__", "__int__")
        return _Overheard(value) if converts else value

    return (*map(given, names, args), *args[len(names) :]), {name: given(name, kwargs[name]) for name in kwargs}


def plain(value: Any) -> Any:
    """A text or number as the built-in type, which cannot change later. Anything else as it is."""
    kind = type(value)
    if kind is _Overheard:
        return value.number
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, int):
        return int.__int__(value)
    for base in (bytes, bytearray):
        if issubclass(kind, base):
            return base.decode(value, "latin-1").encode("latin-1")
    return value


def model_name(value: Any) -> str | None:
    """The name that the server will look up. It gets a C string, so padding with zeros does no harm."""
    if type(value) is str:
        return value.partition("\0")[0]
    name = plain(value)
    if type(name) is bytes:
        name = name.decode(errors="backslashreplace")
    return name.partition("\0")[0] if type(name) is str else None


def suit_exec(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether exec and async_exec take these. Their one argument, `decoupled`, is anything with a `__bool__`."""
    values = (*args, *kwargs.values())
    if len(values) != 1:
        return not values
    return kwargs.keys() <= {"decoupled"} and values[0] is not None and _defines(type(values[0]), "__bool__")


def _defines(kind: type, *methods: str) -> bool:
    return any(method in vars(base) for base in kind.__mro__ for method in methods)
