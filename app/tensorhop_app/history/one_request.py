"""A recording of one request, made of what its witnesses sent. Any later release can analyse that again."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from tensorhop.common.wire import RELEASE
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.history.finished import FinishedTrace
from tensorhop_app.structs.recording import FORMAT, VERSION, Event, Header
from tensorhop_app.structs.tap import CounterIncreases, ModelIncreases, Tap, TapBatch, TapTree
from tensorhop_app.structs.wire import (
    Batch,
    Config,
    Counters,
    MeasuredCopy,
    ModelStatistics,
    Note,
    ProbeState,
    Process,
    Rewrite,
    ServerReport,
    Snapshot,
    Tensor,
    Way,
    WireSpan,
)

_encode = msgspec.json.Encoder().encode
_ON = ProbeState("on")


class Cited(msgspec.Struct):
    """The source lines, ways and edits that spans refer to by id."""

    code: dict[str, str]
    ways: dict[str, Way]
    rewrites: dict[str, Rewrite]


def recording_of(finished: FinishedTrace) -> bytes:
    trace, tree, catalog = finished.trace, finished.trace.tree, finished.source.catalog
    at_ns, source = max(node.span.end_ns for node in trace.nodes), finished.source.name
    if requests := tuple(branch.served for branch in tree.branches if branch.served):
        batch = _tap_batch(
            TapTree(requests, tree.weight, not tree.incomplete), configs_of(trace, catalog), source, at_ns
        )
        events = [Event(at_ns, source, msgspec.Raw(_encode(batch)))]
    else:
        events = [Event(at_ns, source, snapshot=_snapshot(configs_of(trace, catalog)))]
    by_process = defaultdict(list)
    for branch in tree.branches:
        if branch.process_id and branch.span:
            by_process[branch.process_id].append(branch.span)
    batches = [_batch(tree.processes[key], tuple(spans), catalog, at_ns) for key, spans in by_process.items()]
    by_server = [copy for branch in tree.branches for _, copy in branch.server_copies]
    if by_server and batches:
        batches[0].server_reports = (ServerReport(_ON, 2**62, 0, tuple(by_server)),)
    events += [Event(at_ns, source, msgspec.Raw(_encode(batch))) for batch in batches]
    return b"".join(_encode(line) + b"\n" for line in (Header(FORMAT, VERSION, RELEASE), *events))


def configs_of(trace: Trace, catalog: Catalog) -> dict[str, Config]:
    """The configs of the models that took part, and of all steps of any ensemble among them.

    A model that sent no config of its own keeps the one that the trace was built with, since the catalog may have
    changed.
    """
    waiting = [trace.model, *(name for node in trace.nodes for name in (node.model, node.ensemble) if name)]
    waiting += [call.model for node in trace.nodes for call in node.span.calls]
    configs = {}
    while waiting:
        if (model := waiting.pop()) not in configs and model in catalog.configs:
            configs[model] = catalog.configs[model]
            waiting += [step.model for step in configs[model].steps]
    for node in trace.nodes:
        if node.process is None and node.config is None:
            configs.pop(node.model, None)
        elif node.process is None and node.config is not None:
            configs[node.model] = node.config
    return configs


def cited_by(spans: Iterable[WireSpan], catalog: Catalog) -> Cited:
    lines: list[str | None] = []
    parts: list[Tensor | MeasuredCopy | Note] = []
    for span in spans:
        parts += (*span.tensors, *span.copies, *span.notes)
        lines += [part.line for part in span.copies + span.notes]
        lines += [line for call in span.calls for line in (call.line, call.preferred_line)]
    ways = [link.way for part in parts if part.links for link in part.links]
    rewrites = [rewrite for part in parts if part.rewrites for rewrite in part.rewrites]
    return Cited(
        {line: catalog.code[line] for line in lines if line in catalog.code},
        {way: catalog.ways[way] for way in ways if way in catalog.ways},
        {rewrite: catalog.rewrites[rewrite] for rewrite in rewrites if rewrite in catalog.rewrites},
    )


def _snapshot(configs: dict[str, Config]) -> Snapshot:
    return Snapshot("", "up", None, {model: ModelStatistics(config) for model, config in configs.items()})


def _tap_batch(tree: TapTree, configs: dict[str, Config], server: str, at_ns: int) -> TapBatch:
    models: dict[str, ModelIncreases] = defaultdict(ModelIncreases)
    calls: dict[tuple[str, str], int] = defaultdict(int)
    for served in tree.requests:
        increases, failed = models[served.model], served.error is not None
        increases.requests += 1
        increases.errors += failed
        increases.refused += served.refused
        increases.cancelled += served.cancelled
        if served.caller and not served.step:
            calls[served.caller, served.model] += 1
        elif served.parent_id is None:
            increases.from_clients += 1
            increases.client_errors += failed
    increase = CounterIncreases(dict(models), tuple((*edge, count) for edge, count in calls.items()))
    return TapBatch(1, at_ns, at_ns, Tap("tap", server, _ON, _ON), increase, configs, trees=(tree,))


def _batch(process: Process, spans: tuple[WireSpan, ...], catalog: Catalog, at_ns: int) -> Batch:
    counters = Counters(len(spans), sum(span.error is not None for span in spans), calls=defaultdict(int))
    for span in spans:
        counters.cancelled += span.cancelled
        for call in span.calls:
            counters.calls[call.model] += 1
    # Its spans have been given the server's numbers for GPUs already.
    process, cited = replace(process, gpu_numbers=()), cited_by(spans, catalog)
    return Batch(1, at_ns, at_ns, process, counters, spans, (), cited.code, cited.ways, cited.rewrites)
