"""Who reports, who doesn't, and what has been lost."""

from tensorhop.wire import RELEASE
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.ingest.processes import ProcessState
from tensorhop_app.model import api
from tensorhop_app.model.wire import ProbeState
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Total
from tensorhop_app.views.window import Window, number

_NO_REPORT = ProbeState("waiting", "No model on a GPU host has reported on it.")


def status_view(window: Window) -> api.Status:
    return api.Status(
        instances=[
            _instance(source, state, window.now_ns)
            for source in window.sources
            for state in sorted(
                source.processes.values(), key=lambda s: (s.process.model, s.process.instance, s.heard_ns)
            )
        ],
        servers=[_server(window, source) for source in window.sources if source.processes],
        unreported=[
            api.UnreportedModel(source=source.name, model=model)
            for source in window.sources
            for model, statistics in sorted(source.snapshot.models.items() if source.snapshot else ())
            if statistics.config.is_python and model not in source.loaded_models()
        ],
        dropped={key.reason: number(spans) for key, spans, _ in window.totals.rows(keys.Dropped)},
        tritons=window.history.tritons(),
        store=window.history.store_state(),
        version=RELEASE,
    )


def _probe(probe: ProbeState) -> api.Probe:
    return api.Probe(probe.state, probe.reason, probe.remedy)


def _instance(source: SourceRecord, state: ProcessState, now_ns: int) -> api.Instance:
    process, counters = state.process, state.cursor.counters
    return api.Instance(
        source=source.name,
        model=process.model,
        version=process.version,
        instance=process.instance,
        kind=process.kind,
        pid=process.pid,
        state=state.state(now_ns),
        last_seen_s=round(max(0, now_ns - state.heard_ns) / 1e9, 1),
        probe=_probe(process.probe),
        sample=process.sample,
        sample_rate=process.sample_rate,
        dropped=dict(counters.dropped),
        faults=counters.faults,
        lost_copies=counters.lost_copies,
    )


def _server(window: Window, source: SourceRecord) -> api.Server:
    unattributed = Total()
    for _, copies, size in window.history.totals([source], None).rows(keys.Unattributed):
        unattributed.add(copies, size)
    return api.Server(
        source=source.name,
        probe=_probe(source.server_probe or _NO_REPORT),
        unattributed=api.Unattributed(copies=round(unattributed.count), bytes=round(unattributed.sum)),
        lost_copies=source.server_lost_copies,
    )
