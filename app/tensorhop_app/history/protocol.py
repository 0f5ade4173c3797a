"""All that a view can read."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from tensorhop_app.history.archive import Sighting
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.loads import Load
from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.keys import Occurrences
from tensorhop_app.totals.tiers import Horizons
from tensorhop_app.totals.totals import Part, Totals

# The name under which a service counts its own losses, which belong to no server.
OWN_SOURCE = ""

MAX_LOADS_READ = 10_000


class Between(NamedTuple):
    """A range of Unix seconds, which includes `since_s` and excludes `until_s`."""

    since_s: int
    until_s: int


class Origin(NamedTuple):
    """One recording, or else these live servers, or else all of them."""

    servers: tuple[str, ...] | None = None
    recording: str | None = None


class History(Protocol):
    """Any thread may read it. What it returns is the reader's own, and no longer changes."""

    @property
    def lag_s(self) -> float:
        """How many seconds it can take until totals are complete."""

    def own_sources(self) -> list[SourceRecord]:
        """The servers that report to this service and then its recordings, each in the order in which they came."""

    def sources(self, now_ns: int, between: Between | None = None, with_states: bool = False) -> list[SourceRecord]:
        """The stored servers that were heard in that time, and then `own_sources`.

        Stored servers list their processes only if `with_states` is set.
        """

    def since_start(self) -> Totals:
        """The totals of the servers that have reported to this service since it started."""

    def horizons(self, origin: Origin, now_s: int) -> Horizons: ...

    def series(self, origin: Origin, cuts_s: Sequence[int], choice: Choice) -> list[Part]:
        """Totals from each cut to the next. Each cut must lie on the edge of a period that is still kept."""

    def sightings(self, origin: Origin, groups: Iterable[Occurrences], now_s: int) -> dict[Occurrences, Sighting]:
        """When each group was seen. Its example traces are pinned, since the caller may link to them."""

    def loads(self, origin: Origin, models: Collection[str] | None, until_s: int) -> list[Load]:
        """The latest `MAX_LOADS_READ` loads before `until_s`, the oldest first."""

    def first_loads(self, origin: Origin, until_s: int) -> list[Load]:
        """The first of each revision of each model, the oldest first."""

    def traces(self, wanted: TraceFilter, recording: str | None) -> list[api.TraceRow]:
        """From one recording or else from the live servers."""

    def traces_since_ns(self) -> int:
        """Since when every live trace is still kept.

        Of older ones, only some errors, slow requests and examples may be left.
        """

    def cite(self, wanted: TraceFilter, recording: str | None) -> list[str]:
        """Returns the ids of the matching traces, and pins them like the examples of a finding."""

    def trace(self, trace_id: str) -> api.Trace | None:
        """Also pins the trace like the example of a finding, since the caller has a link to it."""

    def trace_recording(self, trace_id: str) -> bytes | None:
        """A recording of that one request."""

    def tritons(self) -> list[api.TritonState]: ...

    def store_state(self) -> api.StoreState: ...
