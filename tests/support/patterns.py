"""Checks what a pattern gives against the analysis of the trace itself."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec.structs import astuple

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.patterns import Patterns
from tensorhop_app.analysis.trace import Copy, Download, Hop, RoundTrip, Trace, TraceNode
from tensorhop_app.structs.wire import MeasuredCopy, Note, Tensor

_CHECKS_OF_EACH = 3


def _spelled_out(value: object) -> object:
    """What the witnesses sent counts by identity, so that a part of the pattern's example shows."""
    if isinstance(value, TraceNode | Hop | MeasuredCopy | Note | Tensor):
        return id(value)
    if isinstance(value, Copy | Download | RoundTrip):
        value = astuple(value)
    elif isinstance(value, dict):
        value = list(value.items())
    return [_spelled_out(part) for part in value] if isinstance(value, list | tuple) else value


def assert_as_if_analysed(given: Trace, trace: Trace, catalog: Catalog) -> None:
    analysed = follow_data(trace, catalog) if trace.gpu else trace
    for name in ("nodes", "hops", "copies", "flows", "round_trips", "possible_round_trips", "fallbacks"):
        assert _spelled_out(getattr(given, name)) == _spelled_out(getattr(analysed, name)), name
    remembered: dict[Any, Any] = given.memo or {}
    compute: Callable[[Trace], object]
    for compute, result in remembered.items():
        assert compute(analysed) == result, compute


class CheckedPatterns(Patterns):
    """A failure shows as spans dropped for an `analysis_fault`, and in the log."""

    def __init__(self) -> None:
        super().__init__()
        self._uses: Counter[int] = Counter()

    def follow(self, trace: Trace, catalog: Catalog) -> Trace:
        given = super().follow(trace, catalog)
        if given.memo:
            self._uses[id(given.memo)] += 1
            if self._uses[id(given.memo)] <= _CHECKS_OF_EACH:
                assert_as_if_analysed(given, trace, catalog)
        return given
