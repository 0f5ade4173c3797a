"""The API's structs for tests, which give only the fields that they care about."""

from typing import Any, TypeVar, get_args, get_origin

import msgspec

S = TypeVar("S", bound=msgspec.Struct)


def answer(struct: type[S], /, **given: Any) -> S:
    blanks = {field.name: _blank(field.type) for field in msgspec.structs.fields(struct) if field.required}
    return struct(**blanks | given)


def _blank(kind: Any) -> Any:
    if get_origin(kind) in (list, dict):
        return get_origin(kind)()
    if choices := get_args(kind):
        return None if type(None) in choices else choices[0]()
    return answer(kind) if issubclass(kind, msgspec.Struct) else kind()
