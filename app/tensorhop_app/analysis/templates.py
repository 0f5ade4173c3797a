"""Joins each kind of request once, and fills that trace in again for every request that differs only in times and ids.

Making and freeing a trace's hundreds of objects takes longer than analysing them. The price is that a trace from a
template is good only until the next one is made, so nobody may keep it.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterable
from functools import wraps
from operator import attrgetter
from typing import TypeVar

from msgspec import Raw
from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.forms import events_of, form_of, time_fields, times_of
from tensorhop_app.analysis.shelf import Shelf
from tensorhop_app.analysis.trace import Entity, Hop, Memo, Node, Observed, Trace
from tensorhop_app.analysis.tree import build_trace
from tensorhop_app.model.compact import compact
from tensorhop_app.model.decoding import decode_span
from tensorhop_app.model.wire import Process, Span

MAX_BYTES = 16 * 2**20
_MAX_FORMS = 20_000
_START_AND_ID, _END = attrgetter("span.start_ns", "span.id"), attrgetter("span.end_ns")
_T = TypeVar("_T")


def per_template(compute: Callable[[Trace], _T]) -> Callable[[Trace], _T]:
    """For a function that reads only forms and joins. Its result may name the trace's nodes, hops and parts."""

    @wraps(compute)
    def remembered(trace: Trace) -> _T:
        memo = trace.template
        if memo is None:
            return compute(trace)
        if compute not in memo:
            memo[compute] = compute(trace)
        return memo[compute]  # type: ignore[return-value]

    return remembered


class Parked(Entity):
    """A span that waits for the rest of its request."""

    span: Span
    process: Process
    json: Raw
    form: bytes
    # If a template has them, these stand for the span's tensors, copies and notes, which are then not to be read.
    times: bytes | None = None

    def observed(self) -> Observed:
        return Observed(self.span if self.times is None else decode_span(self.json), self.process, self.json, self.form)


class Templates:
    """Not for several threads at once."""

    def __init__(self) -> None:
        self.shelf = Shelf[_Template](MAX_BYTES)
        self._forms: set[int] = set()  # the hashes of those that templates have lately had
        self._last_fields: list[object] = []
        self._last_form = b""

    def park(self, span: Span, process: Process, json: Raw) -> Parked:
        """Takes the span over."""
        if process.led:  # It will be part of a tap's tree, for which there is no template.
            return Parked(span, process, json, b"")
        fields = form_of(span, process)
        # A batch's spans are often alike, and comparing takes a quarter of the time of encoding.
        if fields != self._last_fields:
            self._last_fields, self._last_form = fields, compact(fields)
        form = self._last_form
        return Parked(span, process, json, form, _strip(span) if hash(form) in self._forms else None)

    def trace_of(self, trace_id: str, spans: list[Parked], catalog: Catalog) -> Trace:
        """As `build_trace`, for a request that no ensemble is known to have made."""
        spans = sorted(spans, key=_START_AND_ID)
        key = _key_of(spans)
        template = self.shelf.get(key)
        if template is None or not template.holds_for(catalog):
            trace = build_trace(trace_id, list(map(Parked.observed, spans)), catalog)
            trace.is_first_of_its_kind = not self.shelf.has_come_before(key)
            if trace.is_first_of_its_kind or not _is_self_contained(trace, catalog) or not self.shelf.has_turn():
                return trace
            template = self.shelf.put(key, trace, catalog, lambda: _Template(trace_id, spans, catalog))
            if template is None:
                return trace
        times = []
        for parked in spans:
            if parked.times is None:
                self._expect(parked.form)
                parked.times = _strip(parked.span)
            times.append(parked.times)
        return template.filled_in(trace_id, spans, b"".join(times))

    def _expect(self, form: bytes) -> None:
        if len(self._forms) >= _MAX_FORMS:
            self._forms.clear()
        self._forms.add(hash(form))


def _strip(span: Span) -> bytes:
    times = times_of(span)
    span.tensors = span.copies = span.notes = ()
    return struct.pack(f"{len(times)}q", *times)


def _key_of(spans: list[Parked]) -> tuple[object, ...]:
    """Each span's form and config, and the number of the call that led to it."""
    numbers: dict[str | None, int] = {}
    calls = 0
    for parked in spans:
        for call in parked.span.calls:
            numbers[call.id] = calls
            calls += 1
    key: list[object] = []
    for parked in spans:
        key += parked.form, id(parked.process.config), numbers.get(parked.span.call_id)
    return tuple(key)


def _is_self_contained(trace: Trace, catalog: Catalog) -> bool:
    """The others owe their joins, or assumed nodes, to what is known of the server at the time."""
    return len(trace.nodes) == len(trace.observed) and catalog.ensembles.keys().isdisjoint(_called(trace))


def _called(trace: Trace) -> set[str]:
    return {call.model for node in trace.nodes for call in node.span.calls}


class _Template:
    def __init__(self, trace_id: str, spans: list[Parked], catalog: Catalog) -> None:
        own = [Observed(decode_span(parked.json), parked.process) for parked in spans]
        trace = self._trace = build_trace(trace_id, own, catalog)
        nodes, trace.template = trace.nodes, Memo()
        self._called = _called(trace)
        self._parts = [(node, node.span.tensors, node.span.copies, node.span.notes) for node in nodes]
        self._entries = [node for node in nodes if node.span.call_id is None] or nodes
        calls = {id(call): (node, number) for node in nodes for number, call in enumerate(node.span.calls)}
        holders: list[Node | Hop] = [*nodes, *trace.hops]
        self._calls = [(holder, *calls[id(holder.call)]) for holder in holders if holder.call is not None]
        fields = [field for node in nodes for field in time_fields(node.span)]
        self._timed, self._names = [part for part, _ in fields], [name for _, name in fields]
        self._unpack = struct.Struct(f"{len(fields)}q").unpack
        # With their places for times, the parts tell which of those are events.
        self._set_times(range(len(fields)))
        self._events = [place for node in nodes for place in events_of(node.span)]

    def holds_for(self, catalog: Catalog) -> bool:
        return catalog.ensembles.keys().isdisjoint(self._called)

    def filled_in(self, trace_id: str, spans: list[Parked], packed_times: bytes) -> Trace:
        self._set_times(times := self._unpack(packed_times))
        json = []
        for parked, (node, tensors, copies, notes) in zip(spans, self._parts, strict=True):
            span = node.span = parked.span
            span.tensors, span.copies, span.notes = tensors, copies, notes
            node.process, node.known_calling_ns = parked.process, None
            json.append(parked.json)
        for holder, caller, number in self._calls:
            holder.call = caller.span.calls[number]
        first = self._entries[0].span
        return replace(
            self._trace, id=trace_id, weight=first.weight, start_ns=first.start_ns,
            end_ns=max(map(_END, self._entries)), json=json, events=[times[place] for place in self._events],
        )  # fmt: skip

    def _set_times(self, times: Iterable[int]) -> None:
        deque(map(setattr, self._timed, self._names, times), maxlen=0)
