"""All that a view can read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api
from tensorhop_app.model.queries import TraceFilter
from tensorhop_app.totals.keys import Occurrences
from tensorhop_app.totals.totals import K, Totals


class Between(NamedTuple):
    """Unix seconds, both included. A read takes in every period that holds any of them."""

    since_s: int
    until_s: int


class Interval(NamedTuple):
    """The time that one period of totals covers."""

    start_s: int
    length_s: int


class History(Protocol):
    def sources(self) -> list[SourceRecord]:
        """The live servers and then the recordings, each in the order in which they came."""

    def own_source(self) -> SourceRecord:
        """Holds the service's own losses, which belong to no server."""

    def totals(self, sources: Sequence[SourceRecord], between: Between | None) -> Totals:
        """Without `between`, everything since the start, including periods that are no longer kept."""

    def intervals(self, sources: Sequence[SourceRecord], between: Between) -> list[Interval]:
        """Of each source's periods."""

    def counts(
        self, sources: Sequence[SourceRecord], between: Between, kind: type[K], chosen: Callable[[K], bool]
    ) -> list[tuple[Interval, float]]:
        """For each source's periods, the count under all the chosen keys."""

    def traces(self, wanted: TraceFilter, recording: SourceRecord | None) -> list[api.TraceRow]:
        """Newest first, from one recording or else from the live servers."""

    def trace(self, trace_id: str) -> api.Trace | None:
        """Whoever asks has a link to it, so from then on it is kept like an example of a finding."""

    def examples(self, sources: Sequence[SourceRecord], group: Occurrences) -> list[str]:
        """The ids of some traces that are counted under this key."""

    def tritons(self) -> list[api.TritonState]: ...

    def store_state(self) -> api.StoreState: ...
