"""Analyses each pattern of trace once. Most traffic repeats a few, and differs only in its times and ids."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data, follow_untimed, timed, told_by_ways
from tensorhop_app.analysis.forms import Part
from tensorhop_app.analysis.pattern_key import key_of, parts_of
from tensorhop_app.analysis.shelf import Shelf
from tensorhop_app.analysis.templates import Templates
from tensorhop_app.analysis.trace import Copy, Download, Memo, Node, RoundTrip, ServerCopiesByNode, Trace

MAX_BYTES = 32 * 2**20
_T = TypeVar("_T")


def per_pattern(compute: Callable[[Trace], _T]) -> Callable[[Trace], _T]:
    """For a function that reads only what `pattern_key.py` lists, and whose result names no part of the trace.

    Every trace of a pattern gets the same result, which nobody may change.
    """

    @wraps(compute)
    def remembered(trace: Trace) -> _T:
        memo = trace.memo
        if memo is None:
            return compute(trace)
        if compute not in memo:
            memo[compute] = compute(trace)
        return memo[compute]  # type: ignore[return-value]

    return remembered


class Patterns:
    """Not for several threads at once."""

    def __init__(self) -> None:
        self.templates = Templates()
        self.shelf = Shelf[_Pattern](MAX_BYTES)

    def follow(self, trace: Trace, catalog: Catalog, server_copies: ServerCopiesByNode) -> Trace:
        """As `follow_data` if the trace touched a GPU, and with the `memo` of its pattern if that has come before."""
        if trace.is_first_of_its_kind:
            return follow_data(trace, catalog, server_copies) if trace.gpu else trace
        key = key_of(trace, server_copies)
        pattern = self.shelf.get(key)
        if pattern is not None and pattern.holds_for(catalog):
            return timed(pattern.applied_to(trace, server_copies))
        followed = follow_untimed(trace, catalog, server_copies) if trace.gpu else replace(trace)
        if self.shelf.has_come_before(key) and self.shelf.has_turn():
            parts = parts_of(trace, server_copies)
            # A part that stood in two places could not be told from its twin in the next trace.
            if len(set(map(id, parts))) == len(parts):
                self.shelf.put(key, followed, catalog, lambda: _Pattern(followed, parts, server_copies))
        return timed(followed)

    def forget(self, catalog: Catalog) -> None:
        """Those that were learned of its server."""
        self.shelf.forget(catalog)
        self.templates.shelf.forget(catalog)


class _Pattern:
    """Gives another trace an example's copies and round trips."""

    def __init__(self, example: Trace, parts: list[Part], server_copies: ServerCopiesByNode) -> None:
        self._example, example.memo = example, Memo()
        self._trips = example.round_trips + example.possible_round_trips
        self._told = [(trip.start, trip.saving_is_upper_bound) for trip in self._trips]
        places = {id(part): place for place, part in enumerate(parts)}
        self._copies = [
            [(copy, places[id(copy.measured or copy.sighting)]) for copy in copies]
            for copies in example.copies.values()
        ]
        of_measured = {id(copy.measured): copy for copies in example.copies.values() for copy in copies}
        self._by_server = [
            (of_measured[id(seen)], node, number)
            for node, claimed in server_copies.items()
            for number, (_, seen) in enumerate(claimed)
        ]

    def holds_for(self, catalog: Catalog) -> bool:
        return not self._trips or [told_by_ways(trip, catalog) for trip in self._trips] == self._told

    def applied_to(self, trace: Trace, server_copies: ServerCopiesByNode) -> Trace:
        example = self._example
        if not example.gpu:
            return replace(trace, memo=example.memo)
        if trace.template is None:
            return self._made_again(trace, parts_of(trace, server_copies))
        # It has the very nodes, hops and parts of the example, which leaves only tritonserver's copies.
        for copy, node, number in self._by_server:
            copy.measured = server_copies[node][number][1]
        return replace(
            example, id=trace.id, weight=trace.weight, start_ns=trace.start_ns, end_ns=trace.end_ns, json=trace.json,
            events=trace.events,
        )  # fmt: skip

    def _made_again(self, trace: Trace, parts: list[Any]) -> Trace:
        example, nodes = self._example, trace.nodes
        twins: dict[Any, Any] = {None: None}  # of the example's nodes, hops and copies
        copies: dict[Node, list[Copy]] = {}
        for node, placed in zip(nodes, self._copies, strict=True):
            own = copies[node] = []
            for copy, place in placed:
                if copy.measured is None:
                    twin = twins[copy] = replace(copy, sighting=parts[place])
                else:
                    twin = twins[copy] = replace(copy, measured=parts[place])
                own.append(twin)
        followed = replace(
            trace, memo=example.memo, copies=copies, flows=dict(zip(nodes, example.flows.values(), strict=True))
        )
        if self._trips or example.fallbacks:
            twins.update(zip(example.nodes, nodes, strict=True))
            twins.update(zip(example.hops, trace.hops, strict=True))
            followed.round_trips = [_trip_among(trip, twins) for trip in example.round_trips]
            followed.possible_round_trips = [_trip_among(trip, twins) for trip in example.possible_round_trips]
            followed.fallbacks = [twins[hop] for hop in example.fallbacks]
        return followed


def _trip_among(trip: RoundTrip, twins: dict[Any, Any]) -> RoundTrip:
    twin_of = twins.__getitem__
    return replace(
        trip,
        download=_download_among(trip.download, twins),
        upload=twins[trip.upload],
        uploader=twins[trip.uploader],
        host_hops=tuple(map(twin_of, trip.host_hops)),
        more_downloads=[_download_among(download, twins) for download in trip.more_downloads],
        more_uploads=list(map(twin_of, trip.more_uploads)),
        carriers=list(map(twin_of, trip.carriers)),
    )


def _download_among(download: Download, twins: dict[Any, Any]) -> Download:
    return replace(download, node=twins[download.node], copy=twins[download.copy], hop=twins[download.hop])
