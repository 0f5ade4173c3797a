"""Who reports, who doesn't, and what has been lost."""

from tensorhop.common.wire import RELEASE
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.wire import Overhead, ProbeState, Process
from tensorhop_app.totals import keys
from tensorhop_app.totals.tiers import DAY_S
from tensorhop_app.views.problems import problems_in
from tensorhop_app.views.unreported import unreported_models
from tensorhop_app.views.window import Window, number
from tensorhop_app.witnesses.processes import ProcessState
from tensorhop_app.witnesses.tap_state import TapState

_NO_REPORT = ProbeState("waiting", "No model on a GPU host has reported on it.")
# Before these, the figures would mostly show what is done once.
_ENOUGH_REQUESTS, _ENOUGH_NS = 20, 2 * 10**9


def status_view(window: Window, refusing_batches: bool = False) -> api.Status:
    return api.Status(
        instances=[instance for source in window.sources for instance in _instances(source, window.now_ns)],
        servers=[_server(source) for source in window.sources if source.processes or source.tap],
        unreported=[model for source in window.sources for model in unreported_models(source, refusing_batches)],
        failed=[
            api.FailedModel(source.name, model, reason)
            for source in window.sources
            for model, reason in source.failed_loads().items()
        ],
        refusing_batches=refusing_batches,
        dropped={key.reason: number(spans) for key, spans, _ in window.totals.rows(keys.Dropped)},
        tritons=window.tritons,
        store=window.history.store_state(),
        version=RELEASE,
        taps=[_tap(source.name, source.tap, window.now_ns) for source in window.sources if source.tap],
        shed=window.shed,
        history_since=window.horizons.since_s[DAY_S] or None,
        problems=problems_in(window, refusing_batches),
    )


def _tap(source: str, state: TapState, now_ns: int) -> api.Tap:
    tap, reporting = state.tap, state.state(now_ns) == "on"
    return api.Tap(
        source=source,
        state=state.state(now_ns),
        reason=tap.state.reason,
        remedy=tap.state.remedy,
        pid=tap.pid,
        last_seen_s=round(max(0, now_ns - state.heard_ns) / 1e9, 3),
        sample=tap.sample,
        faults=tap.faults,
        open_count=state.open_count if reporting else 0,
        open=[
            api.OpenRequest(one.id, one.parent_id, one.model, one.state, one.age_ns, one.quiet_ns, one.responses)
            for one in (state.open if reporting else ())
        ],
        overhead=_overhead(tap.overhead, 0),
    )


def _overhead(spent: Overhead | None, requests: int) -> api.Overhead | None:
    if spent is None:
        return None
    served = requests >= _ENOUGH_REQUESTS and spent.busy_ns > 0 and spent.hooks_ns > 0
    return api.Overhead(
        request_ns=spent.hooks_ns // requests if served else None,
        share=min(1.0, spent.hooks_ns / spent.busy_ns) if served else None,
        background_cores=spent.background_ns / spent.age_ns if spent.age_ns >= _ENOUGH_NS else None,
    )


def _sample_rate(source: SourceRecord, process: Process) -> float:
    """Where there is a tap, it decides which requests the mixins record."""
    return (
        source.tap.sample_rates.get(process.model, 1.0)
        if process.sampled_by_tap and source.tap
        else process.sample_rate
    )


def _probe(probe: ProbeState) -> api.Probe:
    return api.Probe(probe.state, probe.reason, probe.remedy)


def _instances(source: SourceRecord, now_ns: int) -> list[api.Instance]:
    names = source.instance_states(now_ns)
    in_order = sorted(source.processes.values(), key=lambda s: (s.process.model, s.process.instance, s.heard_ns))
    return [_instance(source, state, names[state.process.id], now_ns) for state in in_order]


def _instance(source: SourceRecord, state: ProcessState, state_name: str, now_ns: int) -> api.Instance:
    process, counters = state.process, state.cursor.counters
    return api.Instance(
        source=source.name,
        model=process.model,
        version=process.version,
        instance=process.instance,
        kind=process.kind,
        pid=process.pid,
        state=state_name,
        last_seen_s=round(max(0, now_ns - state.heard_ns) / 1e9, 3),
        probe=_probe(process.probe),
        sample=process.sample,
        sample_rate=_sample_rate(source, process),
        dropped=dict(counters.dropped),
        faults=counters.faults,
        lost_copies=counters.lost_copies,
        overhead=_overhead(process.overhead, counters.requests),
    )


def _server(source: SourceRecord) -> api.Server:
    copies, size = source.unattributed
    return api.Server(
        source=source.name,
        probe=_probe(source.server_probe or _NO_REPORT),
        unattributed=api.Unattributed(copies=round(copies), bytes=round(size)),
        lost_copies=source.server_lost_copies,
    )
