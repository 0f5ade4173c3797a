"""A trace as it is kept in memory: its tree as JSON, beside what lists and searches need of it.

It is built and analysed again when it is opened, which few are. Thousands of traces as objects would scatter the heap,
which slows all of ingest.
"""

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from tensorhop_app.analysis.critical_path import extent
from tensorhop_app.analysis.footprint import size_of
from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.analysis.tree import Tree
from tensorhop_app.history.finished import FinishedTrace, analysed, models_in
from tensorhop_app.history.rendering import render_row, render_trace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.structs.wire import Config, Process
from tensorhop_app.totals.keys import Occurrences

# Fitted to what tracemalloc sees, and rounded up. The row and the names of models repeat some of the packed text.
_PER_TRACE, _PER_PACKED_BYTE = 1500, 2
_MAX_PROCESSES = 1000
_encode, _decode_tree = json.Encoder().encode, json.Decoder(Tree).decode


class KeptTrace(Struct, gc=False):
    source: SourceRecord
    row: api.TraceRow
    packed_tree: Raw  # without the next two, which stay objects since many trees share them
    processes: dict[str, Process]
    configs: dict[str, Config]
    findings: list[Occurrences]
    preview: bool
    versions: tuple[tuple[str, str], ...]  # each model that a witness saw, with its version
    models: dict[str, str]  # with one version each
    model_ns: dict[str, int]
    nodes: int
    size: int
    stored: bool = False

    def unpacked(self) -> FinishedTrace:
        tree = replace(_decode_tree(self.packed_tree), processes=self.processes, configs=self.configs)
        return analysed(tree, self.source, self.row.received_ns)

    def rendered(self) -> api.Trace:
        return render_trace(self.unpacked())

    def matches(self, wanted: TraceFilter) -> bool:
        row, model = self.row, wanted.model
        duration_ns = self.model_ns.get(model, 0) if wanted.times_model and model is not None else row.duration_ns
        return (
            (wanted.sources is None or row.source in wanted.sources)
            and (wanted.since_ns is None or row.received_ns >= wanted.since_ns)
            and (wanted.until_ns is None or row.received_ns <= wanted.until_ns)
            and (wanted.min_duration_ns is None or duration_ns >= wanted.min_duration_ns)
            and (wanted.max_duration_ns is None or duration_ns <= wanted.max_duration_ns)
            and wanted.request_id in (None, row.request_id)
            and row.request_id.startswith(wanted.request_id_prefix or "")
            and wanted.round_trip in (None, bool(row.round_trips))
            and wanted.error in (None, row.error is not None or model in row.failed_models)
            and (model is None or model in self.models)
            and (
                wanted.version is None
                or any(version == wanted.version and model in (None, own) for own, version in self.versions)
            )
        )


class Packer:
    """Packs traces.

    Each batch brings a new copy of its process, whose size is charged to the first trace that holds it.
    """

    def __init__(self) -> None:
        self._counted: dict[str, Process] = {}

    def pack(self, finished: FinishedTrace) -> KeptTrace:
        trace, tree = finished.trace, finished.trace.tree
        packed = Raw(_encode(replace(tree, processes={}, configs={})))
        size = _PER_TRACE + _PER_PACKED_BYTE * len(packed)
        for process in tree.processes.values():
            if self._counted.get(process.id) is not process:
                if len(self._counted) >= _MAX_PROCESSES:
                    self._counted.clear()
                self._counted[process.id] = process
                size += size_of(process)
        return KeptTrace(
            finished.source, render_row(finished), packed, tree.processes, tree.configs, finished.findings,
            finished.preview, *_models(trace), _longest_times(trace), len(trace.nodes), size,
        )  # fmt: skip


@per_pattern
def _models(trace: Trace) -> tuple[tuple[tuple[str, str], ...], dict[str, str]]:
    versions = [(node.model, node.version) for node in trace.observed]
    return tuple(set(versions)), dict.fromkeys(models_in(trace), "") | dict(versions)


def _longest_times(trace: Trace) -> dict[str, int]:
    """The longest that each model took: by its spans, or if it has none by the calls to it or the whole request."""
    by_spans: dict[str, int] = {}
    by_others = {trace.model: trace.end_ns - trace.start_ns}
    for node in trace.observed:
        start_ns, end_ns = extent(node)
        if end_ns - start_ns > by_spans.get(node.model, -1):
            by_spans[node.model] = end_ns - start_ns
    for node in trace.observed:
        for call in node.span.calls:
            if call.model not in by_spans:
                by_others[call.model] = max(by_others.get(call.model, 0), (call.end_ns or 0) - call.start_ns)
    return by_others | by_spans
