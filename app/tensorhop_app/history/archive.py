"""What a store must do to hold the history. SQLite and ClickHouse each do it in a folder of their own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tensorhop_app.history.entry import Storable
from tensorhop_app.structs import api
from tensorhop_app.structs.loads import Load
from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.key_table import KeyIndex
from tensorhop_app.totals.keys import Dropped, Requests, Served
from tensorhop_app.totals.period import Period
from tensorhop_app.totals.totals import Part

# Some servers by name, or with None all of them.
Servers = Collection[str] | None


class Sighting(NamedTuple):
    """When the occurrences under one key were seen, and some traces that show them."""

    first_s: int
    last_s: int
    examples: Sequence[tuple[int, str]]  # when each ended, in nanoseconds, and its id


class SourceRow(NamedTuple):
    """A server, from when a service first heard it until that service ended or forgot it."""

    name: str
    first_ns: int
    last_ns: int
    models: int  # the number of a document, as is `cited`
    cited: int
    summary: bytes
    state: bytes = b""  # for other services' status pages


class Delivery(NamedTuple):
    """All that has changed since the one before. Totals and cursors go together, so that nothing counts twice."""

    now_s: int
    table: KeyIndex
    periods: Sequence[tuple[str, int, Period]] = ()  # by source and second
    cursors: Mapping[str, bytes] = {}
    sources: Sequence[SourceRow] = ()
    documents: Mapping[int, bytes] = {}
    sightings: Sequence[tuple[str, int, Sighting]] = ()  # by source and `key_hash`
    loads: Sequence[Load] = ()


def spans_in(period: Period, table: KeyIndex) -> float:
    """How many requests a period counts, those that it counts as lost included."""
    cells = zip(map(table.keys.__getitem__, period.numbers.tolist()), period.counts.tolist(), strict=True)
    counted = (
        n for key, n in cells if isinstance(key, Served | Dropped) or (isinstance(key, Requests) and not key.tapped)
    )
    return float(sum(counted))


class Progress(NamedTuple):
    accepted: int  # the number of the latest delivery
    unwritten: Delivery | None


class Archive(Protocol):
    """No write waits or raises. Reads may come from any thread, and a store elsewhere can raise Unavailable."""

    # Other services write to it too. So that all show the same, none adds what it has not yet delivered.
    shared: bool
    # How far behind the traffic its totals may be, if it is shared.
    lag_s: float
    # Spans in the totals that could not be written.
    lost_totals: int

    @property
    def lost(self) -> int:
        """Spans in the traces that could not be written."""

    def put(self, trace: Storable, pinned: bool) -> bool:
        """False if there is no room for it, and it is counted as lost."""

    def mark_linked(self, ids: Iterable[str]) -> None: ...

    def get(self, id: str) -> bytes | None:
        """The JSON of a trace's document."""

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]: ...

    def traces_since_ns(self) -> int:
        """Since when every trace is still kept. Of older traces, only some pinned ones may be left."""

    def get_cursor(self, process_id: str) -> bytes | None: ...

    def wants_delivery(self) -> bool: ...

    def deliver(self, delivery: Delivery) -> None:
        """Call this only after the previous delivery has been written.

        The store retries it until it is written, and counts it once.
        """

    def progress(self) -> Progress: ...

    def totals(self, servers: Servers, cuts_s: Sequence[int], choice: Choice) -> tuple[Part, int]:
        """Also returns the number of the last delivery that the totals include."""

    def raised_horizons(self) -> Mapping[int, int]: ...

    def sources(self, with_states: bool) -> list[SourceRow]: ...

    def documents(self, numbers: Collection[int]) -> Mapping[int, bytes]: ...

    def sightings(self, servers: Servers, now_s: int) -> dict[int, Sighting]: ...

    def loads(self, servers: Servers, models: Collection[str] | None, until_s: int, limit: int) -> list[Load]:
        """The latest `limit` loads before `until_s`."""

    def first_loads(self, servers: Servers, until_s: int) -> list[Load]:
        """The first of each revision of each model, on any one of these servers."""

    def status(self) -> api.StoreState: ...

    def flush(self) -> None:
        """Writes what is waiting, in the calling thread."""

    def close(self) -> None: ...
