"""A cursor holds the place of a page's last item, so the next page follows on although the list has changed."""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from tensorhop_app.structs.queries import BadQuery, Page

T = TypeVar("T")
P = TypeVar("P")
Place = tuple[tuple[float, ...], str]


def cursor_at(sort: str, place: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode((sort, place))).decode().rstrip("=")


def place_of(cursor: str, sort: str, kind: type[P]) -> P:
    try:
        its_sort, place = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str, Any])
        if its_sort == sort:
            return msgspec.convert(place, kind)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    raise BadQuery("The parameter cursor should be the `next` of a page of this list, with the same sort.")


def paged(items: Sequence[T], page: Page, orders: Mapping[str, Callable[[T], Place]]) -> tuple[list[T], str | None]:
    """The first order is the usual one. Returns the page and the cursor of the next."""
    sort = page.sort or next(iter(orders))
    if sort not in orders:
        raise BadQuery(f"The parameter sort should be one of {', '.join(orders)}.")
    place = orders[sort]
    after = place_of(page.cursor, sort, tuple[tuple[float, ...], str]) if page.cursor else None
    rest = sorted((item for item in items if after is None or place(item) > after), key=place)
    shown = rest[: page.limit]
    return shown, cursor_at(sort, place(shown[-1])) if shown and len(rest) > len(shown) else None
