"""Checks what a template or a pattern gives against the analysis of the trace itself."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec.structs import astuple

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.patterns import Patterns
from tensorhop_app.analysis.templates import Parked, Templates
from tensorhop_app.analysis.trace import Copy, Download, Hop, Node, Observed, RoundTrip, ServerCopiesByNode, Trace
from tensorhop_app.analysis.tree import build_trace
from tensorhop_app.model.decoding import decode_span
from tensorhop_app.model.wire import MeasuredCopy, Note, Tensor

_CHECKS_OF_EACH = 3


def _spelled_out(value: object) -> object:
    """What the witnesses sent counts by identity, so that a part of the pattern's example shows."""
    if isinstance(value, Node | Hop | MeasuredCopy | Note | Tensor):
        return id(value)
    if isinstance(value, Copy | Download | RoundTrip):
        value = astuple(value)
    elif isinstance(value, dict):
        value = list(value.items())
    return [_spelled_out(part) for part in value] if isinstance(value, list | tuple) else value


def assert_as_if_analysed(given: Trace, trace: Trace, catalog: Catalog, server_copies: ServerCopiesByNode) -> None:
    analysed = follow_data(trace, catalog, server_copies) if trace.gpu else trace
    for name in ("nodes", "hops", "copies", "flows", "round_trips", "possible_round_trips", "fallbacks"):
        assert _spelled_out(getattr(given, name)) == _spelled_out(getattr(analysed, name)), name
    remembered: dict[Any, Any] = given.memo or {}
    compute: Callable[[Trace], object]
    for compute, result in remembered.items():
        assert compute(analysed) == result, compute


def _joined(trace: Trace) -> list[object]:
    places: dict[Node | None, int] = {node: place for place, node in enumerate(trace.nodes)}
    return [
        (trace.id, trace.model, trace.weight, trace.start_ns, trace.end_ns, trace.incomplete, trace.gpu, trace.json),
        [(n.span, n.process, id(n.config), n.witnesses, places.get(n.parent), n.call, n.join) for n in trace.nodes],
        [(node.ensemble, node.counted, node.work_ns) for node in trace.observed],
        [(places[h.sender], h.sent, places[h.receiver], h.received, h.edge, h.call) for h in trace.hops],
    ]


class CheckedTemplates(Templates):
    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[int] = Counter()

    def trace_of(self, trace_id: str, spans: list[Parked], catalog: Catalog) -> Trace:
        given = super().trace_of(trace_id, spans, catalog)
        if given.template is not None:
            self.uses[id(given.template)] += 1
            sent = [Observed(decode_span(parked.json), parked.process, parked.json) for parked in spans]
            assert _joined(given) == _joined(build_trace(trace_id, sent, catalog))
        return given


class CheckedPatterns(Patterns):
    """A failure shows as spans dropped for an `analysis_fault`, and in the log."""

    def __init__(self) -> None:
        super().__init__()
        self.templates = CheckedTemplates()
        self._uses: Counter[int] = Counter()

    def follow(self, trace: Trace, catalog: Catalog, server_copies: ServerCopiesByNode) -> Trace:
        given = super().follow(trace, catalog, server_copies)
        if given.memo:
            self._uses[id(given.memo)] += 1
            if self._uses[id(given.memo)] <= _CHECKS_OF_EACH:
                assert_as_if_analysed(given, trace, catalog, server_copies)
        return given
