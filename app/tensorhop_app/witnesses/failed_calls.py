"""Without the tap, joins the two sides of a BLS call that failed in a request which was not sampled.

Caller and callee each keep a span once they see the error, but the call carried no id. Left apart, the callee's span
would pass for a client's request, and an error that the caller handled for one that a client got.
"""

from collections import defaultdict

from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.structs.wire import Call, SentSpan
from tensorhop_app.witnesses.assembler import Pending

# The caller's span comes only when the caller has ended.
_WAIT_NS = 2_000_000_000


class FailedCallJoiner:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._held: dict[Pending, tuple[int, SentSpan]] = {}  # each with its deadline and its entry, the oldest first

    def take_finished(self, arrived: list[Pending], now_ns: int, closing: bool) -> list[Pending]:
        finished = []
        for pending in arrived:
            entry = pending.entry
            if entry and not entry.span.weight and (entry.span.error or _unexplained_calls(pending)):
                self._held[pending] = now_ns + _WAIT_NS, entry
            else:
                finished.append(pending)
        if len(finished) < len(arrived):
            self._join()
        for pending, (deadline_ns, _) in list(self._held.items()):
            if closing or deadline_ns <= now_ns:
                finished.append(pending)
                del self._held[pending]
        return finished

    def _join(self) -> None:
        by_end = sorted(((pending, entry) for pending, (_, entry) in self._held.items()), key=_end_ns)
        failed: dict[str, dict[Pending, SentSpan]] = defaultdict(dict)
        for pending, entry in by_end:
            if entry.span.error:
                failed[entry.process.model][pending] = entry
        for caller, _ in by_end:
            for call in _unexplained_calls(caller) if caller in self._held else ():
                models = [step.model for step in self._catalog.ensembles.get(call.model, ())] or [call.model]
                began_within = (
                    (callee, entry)
                    for model in models
                    for callee, entry in failed[model].items()
                    if call.start_ns < entry.span.start_ns <= (call.end_ns or 0) and callee is not caller
                )
                if found := next(began_within, None):
                    callee, entry = found
                    del self._held[callee], failed[entry.process.model][callee]
                    caller.spans |= callee.spans
                    caller.spans[entry.span.id] = SentSpan(replace(entry.span, call_id=call.id), entry.process)


def _end_ns(held: tuple[Pending, SentSpan]) -> int:
    return held[1].span.end_ns


def _unexplained_calls(pending: Pending) -> list[Call]:
    spans = [sent.span for sent in pending.spans.values()]
    answered = {span.call_id for span in spans}
    return [call for span in spans for call in span.calls if call.error and call.id not in answered]
