"""Who reports, who doesn't, and what has been lost."""

import msgspec

from tensorhop_app.ingest.processes import ProcessState
from tensorhop_app.model.wire import ProbeState
from tensorhop_app.pipeline.source import Source
from tensorhop_app.totals.timeline import Totals
from tensorhop_app.views.window import Json, Window, number

_NO_REPORT = ProbeState("waiting", "No model on a GPU host has reported on it.")


def status_view(window: Window) -> Json:
    return {
        "instances": [
            _instance(source, state, window.now_ns)
            for source in window.sources
            for state in sorted(
                source.processes.values(), key=lambda s: (s.process.model, s.process.instance, s.heard_ns)
            )
        ],
        "servers": [_server(source) for source in window.sources if source.processes],
        "unreported": [
            {"source": source.name, "model": model}
            for source in window.sources
            for model, statistics in sorted(source.snapshot.models.items() if source.snapshot else ())
            if statistics.config.is_python and model not in _reported(source)
        ],
        "dropped": {reason: number(spans) for (reason,), spans, _ in window.totals.rows("dropped")},
    }


def _reported(source: Source) -> set[str]:
    return {state.process.model for state in source.processes.values() if not state.unloaded}


def _instance(source: Source, state: ProcessState, now_ns: int) -> Json:
    process, counters = state.process, state.cursor.counters
    return {
        "source": source.name,
        "model": process.model,
        "version": process.version,
        "instance": process.instance,
        "kind": process.kind,
        "pid": process.pid,
        "state": state.state(now_ns),
        "last_seen_s": round(max(0, now_ns - state.heard_ns) / 1e9, 1),
        "probe": msgspec.to_builtins(process.probe),
        "sample": process.sample,
        "sample_rate": process.sample_rate,
        "dropped": counters.dropped,
        "faults": counters.faults,
        "lost_copies": counters.lost_copies,
    }


def _server(source: Source) -> Json:
    timeline = source.timeline
    rows = list(Totals(timeline.table, [timeline.everything()], []).rows("unattributed"))
    return {
        "source": source.name,
        "probe": msgspec.to_builtins(source.server_copies.probe or _NO_REPORT),
        "unattributed": {"copies": round(sum(row[1] for row in rows)), "bytes": round(sum(row[2] for row in rows))},
        "lost_copies": source.server_copies.lost,
    }
