"""Analyses each pattern of trace once. Most traffic repeats a few, and differs only in its times and ids."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_untimed, timed, told_by_ways
from tensorhop_app.analysis.footprint import footprint, size_of
from tensorhop_app.analysis.pattern_key import Part, key_of, parts_of
from tensorhop_app.analysis.trace import Copy, Download, Memo, RoundTrip, Trace, TraceNode

MAX_BYTES = 32 * 2**20
_LEAST_PATTERNS = 16  # that fit, however large they are
_BYTES_PER_EXAMPLE_BYTE = 3  # A pattern also holds its key, and what is remembered of it.
_MAX_SEEN = 4000
# With more patterns than room, each would push out another just before that one is needed again.
_LEARN_ONE_IN = 16
_T = TypeVar("_T")


def per_pattern(compute: Callable[[Trace], _T]) -> Callable[[Trace], _T]:
    """For a function that reads only what is in a pattern's key, and whose result names no part of the trace.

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
    """Keeps patterns within `MAX_BYTES`, and drops the oldest to make room. Not for several threads at once."""

    def __init__(self) -> None:
        self._known: dict[bytes, _Pattern] = {}
        self._seen: set[int] = set()  # the hashes of recent keys
        self._passed_over = self.bytes = 0

    def follow(self, trace: Trace, catalog: Catalog) -> Trace:
        """As `follow_data` if the trace touched a GPU, and with a `memo`: its pattern's, if that has come before."""
        key = key_of(trace)
        pattern = self._known.get(key)
        if pattern is not None and pattern.holds_for(catalog):
            return timed(pattern.applied_to(trace))
        followed = follow_untimed(trace, catalog) if trace.gpu else replace(trace)
        followed.memo = Memo()
        if self._has_come_before(key) and self._may_learn():
            self._learn(key, followed, catalog)
        return timed(followed)

    def forget(self, catalog: Catalog) -> None:
        """Drops those that were learned from its server."""
        for key in [key for key, pattern in self._known.items() if pattern.catalog is catalog]:
            self._remove(key)

    def _has_come_before(self, key: bytes) -> bool:
        """Where tensors vary in size, most keys never come again, and are not worth learning."""
        if hash(key) in self._seen:
            return True
        if len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
        self._seen.add(hash(key))
        return False

    def _may_learn(self) -> bool:
        if self.bytes < MAX_BYTES - MAX_BYTES // _LEAST_PATTERNS:
            return True
        self._passed_over += 1
        return self._passed_over % _LEARN_ONE_IN == 0

    def _learn(self, key: bytes, example: Trace, catalog: Catalog) -> None:
        if key in self._known:
            self._remove(key)
        size = _BYTES_PER_EXAMPLE_BYTE * footprint(example) + size_of((example.tree.processes, example.tree.configs))
        parts = parts_of(example)
        # A part that stood in two places could not be told from its twin in the next trace.
        if size > MAX_BYTES // _LEAST_PATTERNS or len(set(map(id, parts))) < len(parts):
            return
        while self.bytes + size > MAX_BYTES:
            self._remove(next(iter(self._known)))
        self._known[key] = _Pattern(example, parts, catalog, size)
        self.bytes += size

    def _remove(self, key: bytes) -> None:
        self.bytes -= self._known.pop(key).size


class _Pattern:
    """Gives another trace an example's copies and round trips."""

    def __init__(self, example: Trace, parts: list[Part], catalog: Catalog, size: int) -> None:
        self.catalog, self.size = catalog, size
        self._example, example.repeats = example, True
        self._trips = example.round_trips + example.possible_round_trips
        self._told = [(trip.start, trip.saving_is_upper_bound) for trip in self._trips]
        places = {id(part): place for place, part in enumerate(parts)}
        self._copies = [
            [(copy, places[id(copy.measured or copy.inferred_from)]) for copy in copies]
            for copies in example.copies.values()
        ]

    def holds_for(self, catalog: Catalog) -> bool:
        return not self._trips or [told_by_ways(trip, catalog) for trip in self._trips] == self._told

    def applied_to(self, trace: Trace) -> Trace:
        example, nodes = self._example, trace.nodes
        if not example.gpu:
            return replace(trace, memo=example.memo, repeats=True)
        parts: list[Any] = parts_of(trace)
        twins: dict[Any, Any] = {None: None}  # of the example's nodes, hops and copies
        copies: dict[TraceNode, list[Copy]] = {}
        for node, placed in zip(nodes, self._copies, strict=True):
            own = copies[node] = []
            for copy, place in placed:
                if copy.measured is None:
                    twin = twins[copy] = replace(copy, inferred_from=parts[place])
                else:
                    twin = twins[copy] = replace(copy, measured=parts[place])
                own.append(twin)
        flows = dict(zip(nodes, example.flows.values(), strict=True))
        followed = replace(trace, memo=example.memo, repeats=True, copies=copies, flows=flows)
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
